# One non-recursive build. Each folder's build.am adds to the lists that start here.
ACLOCAL_AMFLAGS = -I m4

warnings = -Wall -Wextra -Wno-missing-field-initializers $(WERROR)
common_cxxflags = -std=c++20 -pthread -fvisibility=hidden -fvisibility-inlines-hidden $(warnings)

AM_CPPFLAGS = -I$(srcdir)/include -I$(srcdir)/src -Isrc -I$(srcdir)/tools -I$(srcdir)/test/gtest \
	$(FMT_CFLAGS)
AM_CXXFLAGS = $(common_cxxflags) -O2 $(SANITIZE)

lib_LTLIBRARIES =
noinst_LTLIBRARIES =
bin_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
BUILT_SOURCES =
CLEANFILES =
compiled_alone =
EXTRA_DIST = autogen.sh README.md CHANGELOG.md LICENSE docs contrib .ci .clang-format .clang-tidy \
	unity.mk

componentdir = $(libdir)/ucc
component_LTLIBRARIES =
component_ldflags = -module -avoid-version $(NO_UNDEFINED) -Wl,-rpath,'$$ORIGIN/..' \
	-Wl,--version-script=$(srcdir)/src/components/exports.map
component_libs = lib/libucc.la $(FMT_LIBS)

# An installed tool finds the library beside it, wherever the install is moved.
tool_ldflags = -Wl,-rpath,'$$ORIGIN/'$(call relative_to,$(bindir),$(libdir))

include include/build.am
include src/build.am
include src/algorithms/build.am
include src/components/build.am
include tools/build.am
include test/build.am
include package/build.am
include python/build.am

# This replaces automake's lists of objects, so make must read it after those and before the rules.
unity := $(eval include $(srcdir)/unity.mk)

# Whole folders are distributed, and Python leaves its caches in them.
dist-hook:
	find '$(distdir)' -name __pycache__ -prune -exec rm -rf {} +

clean-local:
	rm -rf units test/logs test/moved-install test/stage python/stretto.dist-info
	test ! -d python || find python \( -type l -o -name __pycache__ -o -name '*.[do]' -o -name '*.so' \) \
		-prune -exec rm -rf {} +
	rm -f python/backend.cpp python/compile_flags python/link_flags python/stretto/_built.py \
		python/gpu_memory.cpp python/gpu_link_flags

print-lint-flags:
	@echo $(DEFS) $(AM_CPPFLAGS) $(common_cxxflags) -I$(srcdir)/src/mpi $(HWLOC_CFLAGS) $(UCX_CFLAGS) $(CUDA_CFLAGS) \
		$(patsubst -I%,-isystem %,$(MPI_CFLAGS)) $(GTEST_CFLAGS)
.PHONY: print-lint-flags

# The tests start ucc_perftest under this MPI, so it must be built for it.
AM_DISTCHECK_CONFIGURE_FLAGS = $${STRETTO_MPI:+--with-mpi="$$STRETTO_MPI"}
