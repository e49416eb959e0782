# STRETTO_OPTIONAL(name, NAME, purpose, probe): --with-name[=DIR], HAVE_NAME and a summary line.
# The probe sees DIR as $stretto_dir, which may be empty. It sets $stretto_missing to say why not.
AC_DEFUN([STRETTO_OPTIONAL], [
  AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1@<:@=DIR@:>@], [$3 (default: if found)])])
  stretto_missing=
  AS_CASE([$with_$1], [''|yes|no], [stretto_dir=], [stretto_dir=$with_$1])
  AS_IF([test "$with_$1" = no], [stretto_missing="--without-$1"], [
    $4
    AS_IF([test -n "$stretto_missing" && test -n "$with_$1"],
          [AC_MSG_ERROR([--with-$1 was given, but $stretto_missing])])])
  AS_IF([test -z "$stretto_missing"],
        [AC_DEFINE([HAVE_$2], [1], [Built with $1.])
         stretto_line=$(printf '%-7s yes: %s' $1 '$3')],
        [stretto_line=$(printf '%-7s no:  %s' $1 "$stretto_missing")])
  stretto_summary="$stretto_summary
  $stretto_line"
  AM_CONDITIONAL([HAVE_$2], [test -z "$stretto_missing"])
])

# STRETTO_FIND_PACKAGE(NAME, modules, reason): a probe through pkg-config.
AC_DEFUN([STRETTO_FIND_PACKAGE], [
  stretto_saved_path=$PKG_CONFIG_PATH
  export PKG_CONFIG_PATH="${stretto_dir:+$stretto_dir/lib/pkgconfig:}$PKG_CONFIG_PATH"
  PKG_CHECK_MODULES([$1], [$2], [], [stretto_missing="$3"])
  PKG_CONFIG_PATH=$stretto_saved_path
])

AC_DEFUN([STRETTO_FIND_UCX],
  [STRETTO_FIND_PACKAGE([UCX], [ucx >= 1.13], [UCX 1.13 or later was not found (libucx-dev)])])

AC_DEFUN([STRETTO_FIND_VERBS],
  [STRETTO_FIND_PACKAGE([VERBS], [libibverbs libmlx5], [rdma-core was not found (libibverbs-dev)])])

AC_DEFUN([STRETTO_FIND_GTEST],
  [STRETTO_FIND_PACKAGE([GTEST], [gmock_main], [GoogleTest or GoogleMock was not found (libgmock-dev)])])

AC_DEFUN([STRETTO_FIND_MPI], [
  STRETTO_FIND_PACKAGE([MPI], [ompi-c], [Open MPI was not found (libopenmpi-dev)])
  AC_SUBST([MPI_PREFIX], [$stretto_dir])
])

AC_DEFUN([STRETTO_FIND_CUDA], [
  AC_PATH_PROG([NVCC], [nvcc], [], [${stretto_dir:+$stretto_dir/bin:}$PATH:/usr/local/cuda/bin])
  # Ampere and Hopper each have code of their own. Later GPUs take Hopper's PTX.
  stretto_from_hopper=sm_90
  AS_IF([test -z "$NVCC"], [stretto_missing="nvcc was not found"], [
    stretto_release=$("$NVCC" --version | sed -n 's/.*release \([[0-9.]]*\),.*/\1/p')
    AS_VERSION_COMPARE([${stretto_release:-0}], [12.4], [stretto_missing="$NVCC is older than CUDA 12.4"])
    AS_VERSION_COMPARE([${stretto_release:-0}], [12.7], [], [], [stretto_from_hopper=sm_90,sm_100,sm_120])
    # Arm servers are sbsa-linux. The toolkit's aarch64-linux is for Jetson.
    AS_CASE([$host_cpu], [aarch64], [stretto_target=sbsa-linux], [stretto_target=$host_cpu-linux])
    stretto_root=$(dirname "$(dirname "$(readlink -f "$NVCC")")")
    AS_IF([test "$cross_compiling" = yes], [AC_SUBST([NVCC_CROSS], ["-ccbin ${CXX##* } -target-dir $stretto_target"])])
    AS_IF([test "$cross_compiling" = yes || test ! -f "$stretto_root/include/cuda_runtime.h"],
          [stretto_root=$stretto_root/targets/$stretto_target])
    AS_IF([test ! -f "$stretto_root/include/cuda_runtime.h"],
          [stretto_missing="$stretto_root has no CUDA headers"],
          [test ! -f "$stretto_root/include/cublasLt.h"],
          [stretto_missing="$stretto_root lacks the headers of cuBLAS"])
    AS_IF([test -z "$stretto_missing"], [
      AC_SUBST([CUDA_CFLAGS], ["-isystem $stretto_root/include -isystem $stretto_root/include/cccl"])
      # The static runtime opens the driver itself, so the result also loads where there is none.
      AC_SUBST([CUDA_LIBS], ["-L$stretto_root/lib64 -L$stretto_root/lib -lcudart_static -ldl -lrt -lpthread"])])])
  AC_ARG_VAR([NVCC_GENCODE], [the GPU architectures to build for])
  AC_ARG_VAR([NVCCFLAGS], [further flags for nvcc])
  : "${NVCC_GENCODE:=-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=@<:@$stretto_from_hopper,compute_90@:>@}"
])
