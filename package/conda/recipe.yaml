# rattler-build build --recipe package/conda --channel conda-forge --output-dir build-conda
package:
  name: stretto
  version: 0.2.0

source:
  path: ../..

build:
  number: 0
  string: mpi_${{ mpi }}_h${{ hash }}_0
  script:
    env:
      # Empty for all the GPUs that Stretto supports.
      NVCC_GENCODE: ${{ env.get("NVCC_GENCODE", default="") }}
    content:
      # Upstream's UCC has files of the same names, and conda-forge's Open MPI brings it along.
      # So Stretto has a prefix of its own, whose libraries must be found first.
      - ./autogen.sh
      - export NVCC_PREPEND_FLAGS="-ccbin $CXX"
      # mpich.pc also names libfabric, which its package has only for running.
      - export MPICH_LIBS=-lmpi
      - >
        ./configure --prefix="$PREFIX/opt/stretto" --with-cuda="$BUILD_PREFIX" --with-ucx --with-verbs
        ${{ "--with-mpi --without-mpich" if mpi == "openmpi" else "--with-mpich --without-mpi" }}
        --without-gtest LDFLAGS="-L$PREFIX/opt/stretto/lib -Wl,-rpath,$PREFIX/opt/stretto/lib $LDFLAGS"
      - make -j"$CPU_COUNT"
      - make install-strip
      - ln -s ../opt/stretto/bin/stretto-run ../opt/stretto/bin/stretto-report "$PREFIX/bin"

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - autoconf
    - automake
    - libtool
    - make
    - pkg-config
    - cuda-version 13.0.*
    - cuda-nvcc-tools
    - cuda-nvcc-dev_${{ target_platform }}
    - cuda-cudart-dev
    - cuda-cudart-static
    - cuda-cccl
    - cuda-nvtx-dev
    - libcublas-dev
  host:
    - cli11
    - fmt
    - libhwloc
    - libxml2-devel # hwloc.pc requires it.
    - nlohmann_json
    - rdma-core
    - ucx
    - ${{ "openmpi >=5" if mpi == "openmpi" else mpi }}
  run:
    - python >=3.9 # For stretto-report.
  # The CUDA runtime is linked statically, cuBLAS is opened where it is found, and libxml2 is unused.
  ignore_run_exports:
    by_name: [cuda-cudart, cuda-nvtx, cuda-version, libcublas, libxml2, libxml2-16]

tests:
  - requirements:
      run:
        - ${{ compiler("c") }}
    files:
      source: [test/docs/app.c]
    script:
      env:
        UCX_NET_DEVICES: lo
        HYDRA_IFACE: lo
        OMPI_ALLOW_RUN_AS_ROOT: "1"
        OMPI_ALLOW_RUN_AS_ROOT_CONFIRM: "1"
        OMPI_MCA_btl: self,vader
        OMPI_MCA_pml: ob1
        PRTE_MCA_if_include: lo
        PRTE_MCA_rmaps_default_mapping_policy: :oversubscribe
      content:
        - $PREFIX/opt/stretto/bin/ucc_info -v >versions
        - grep -F "Stretto version=$PKG_VERSION" versions
        - grep 'tl/cuda.*tl/mlx5.*tl/ucp' versions
        - mpicc -o app test/docs/app.c
        - UCC_COLL_TRACE=info mpirun -n 2 stretto-run ./app 2>trace
        - 'grep "allreduce: tl/shm" trace'
        - UCC_TLS=ucp mpirun -n 2 $PREFIX/opt/stretto/bin/ucc_perftest -c alltoall -n 5 --check
        - stretto-report --help

about:
  summary: Collective communication for MPI programs, with the interface of UCC
  license: BSD-3-Clause
  license_file: LICENSE
