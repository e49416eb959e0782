# STRETTO_TRY_FLAG(VARIABLE, flag): appends the flag if a program builds with it.
AC_DEFUN([STRETTO_TRY_FLAG], [
  AC_MSG_CHECKING([whether $CXX takes $2])
  stretto_saved_flags=$CXXFLAGS
  CXXFLAGS="-Werror $2 $CXXFLAGS"
  AC_LINK_IFELSE([AC_LANG_PROGRAM([], [])],
                 [AC_MSG_RESULT([yes])
                  AC_SUBST([$1], ["$$1 $2"])],
                 [AC_MSG_RESULT([no])])
  CXXFLAGS=$stretto_saved_flags
])

# STRETTO_COMPILER: checks for C++20, and sets the flags of --enable-werror and --enable-sanitizer.
AC_DEFUN([STRETTO_COMPILER], [
  AC_MSG_CHECKING([whether $CXX has C++20 coroutines])
  stretto_saved_flags=$CXXFLAGS
  CXXFLAGS="-std=c++20 $CXXFLAGS"
  AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <coroutine>]], [[std::suspend_always{};]])],
                    [AC_MSG_RESULT([yes])],
                    [AC_MSG_ERROR([g++ 12, clang 19 or a later compiler is needed])])
  CXXFLAGS=$stretto_saved_flags

  AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors, nvcc's too])])
  AS_IF([test "$enable_werror" = yes], [
    AC_SUBST([WERROR], [-Werror])
    AC_SUBST([NVCC_WERROR], ['-Werror all-warnings'])])

  AC_ARG_ENABLE([sanitizer], [AS_HELP_STRING([--enable-sanitizer=LIST],
                [build with sanitizers: address,undefined or thread])])
  AS_CASE([${enable_sanitizer:-no}],
    [no], [AC_SUBST([NO_UNDEFINED], ['-Wl,-z,defs'])],
    [AC_SUBST([SANITIZE], ["-O1 -g1 -fsanitize=$enable_sanitizer -fno-sanitize-recover=all"])])

  # A short call passes through a dozen small functions in as many files, and g++ would clear its
  # arguments with a string instruction that is slow to start.
  AS_IF([test -z "$SANITIZE"], [
    STRETTO_TRY_FLAG([HOT_PATH_FLAGS], [-flto=auto])
    STRETTO_TRY_FLAG([HOT_PATH_FLAGS], [-fno-semantic-interposition])
    STRETTO_TRY_FLAG([HOT_PATH_FLAGS], [-mstringop-strategy=libcall])])

  AS_CASE([$enable_sanitizer], [*address*], [SANITIZE="$SANITIZE -DSTRETTO_ADDRESS_SANITIZER"])
])
