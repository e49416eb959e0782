AC_PREREQ([2.69])
AC_INIT([Stretto],
        m4_esyscmd_s([sed -n 's/^#define STRETTO_VERSION_STRING "\(.*\)"/\1/p' include/stretto/version.h]),
        [], [stretto])
AC_CONFIG_SRCDIR([src/core/context.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

# Makefile.am sets the optimisation level, so that tests can compile at a lower one.
: "${CFLAGS=}" "${CXXFLAGS=}"
AC_PROG_CC
AC_PROG_CXX
AC_LANG([C++])
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

STRETTO_COMPILER

PKG_CHECK_MODULES([FMT], [fmt >= 9], [], [AC_MSG_ERROR([{fmt} 9 or later is needed: install libfmt-dev])])
PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.9], [], [AC_MSG_ERROR([hwloc 2.9 or later is needed: install libhwloc-dev])])
AC_CHECK_HEADER([CLI/Version.hpp], [], [AC_MSG_ERROR([CLI11 is needed: install libcli11-dev])], [ ])
AC_CHECK_HEADER([nlohmann/json_fwd.hpp], [], [AC_MSG_ERROR([nlohmann-json is needed: install nlohmann-json3-dev])], [ ])

STRETTO_OPTIONAL([ucx], [UCX], [tl/ucp for ranks on different machines], [STRETTO_FIND_UCX])
STRETTO_OPTIONAL([cuda], [CUDA], [tl/cuda and GPU memory], [STRETTO_FIND_CUDA])
STRETTO_OPTIONAL([nvtx], [NVTX], [a range for each call in profilers], [
  stretto_saved_flags=$CPPFLAGS
  CUDA_CFLAGS="$CUDA_CFLAGS${stretto_dir:+ -isystem $stretto_dir/include}"
  CPPFLAGS="$CUDA_CFLAGS $CPPFLAGS"
  AC_CHECK_HEADER([nvtx3/nvToolsExt.h], [], [stretto_missing="NVTX was not found (it comes with CUDA)"], [ ])
  CPPFLAGS=$stretto_saved_flags])
STRETTO_OPTIONAL([verbs], [VERBS], [tl/mlx5 for alltoall on the NIC], [STRETTO_FIND_VERBS])
STRETTO_OPTIONAL([mpi], [MPI], [stretto-run and ucc_perftest under Open MPI], [STRETTO_FIND_MPI])
STRETTO_OPTIONAL([mpich], [MPICH], [stretto-run under MPICH and Intel MPI],
  [STRETTO_FIND_PACKAGE([MPICH], [mpich], [MPICH was not found (libmpich-dev)])])
STRETTO_OPTIONAL([gtest], [GTEST], [make check], [STRETTO_FIND_GTEST])

AC_DEFINE_UNQUOTED([STRETTO_CONFIGURE_ARGUMENTS],
                   ["$(printf '%s' "$ac_configure_args" | sed 's/[["\\]]/\\&/g; s/^ //')"],
                   [The arguments given to configure.])
AC_DEFINE_UNQUOTED([STRETTO_NVCC_GENCODE], ["$NVCC_GENCODE"], [The GPU architectures built for.])
AC_CONFIG_HEADERS([src/build_config.h src/components/gencode.h])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AS_ECHO(["
Stretto $PACKAGE_VERSION will be installed in $prefix.
  always  tl/self, tl/shm, tl/hier, ucc_perftest, ucc_info, stretto-run$stretto_summary
"])
