mpi: [openmpi, mpich]
# CUDA 13.0 takes no g++ after 15.
c_compiler_version: ["14"]
cxx_compiler_version: ["14"]
c_stdlib: [sysroot]
c_stdlib_version: ["2.34"]
