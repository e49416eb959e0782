# A unity build: the C++ files that a target has in one folder are compiled as one unit. Most of a
# file's time goes to its headers and their templates, which a unit pays for once.
# So their private names must differ, unless build.am adds a file to compiled_alone.
# `make UNITY=no` compiles the files one by one.
UNITY ?= yes
.DEFAULT_GOAL := all

canonical = $(subst /,_,$(subst .,_,$(subst -,_,$(1))))
# Each collective's folder holds too little for a unit of its own.
unit_folder = $(if $(filter src/algorithms/%,$(1)),src/algorithms,$(patsubst %/,%,$(dir $(1))))
unit_name = units/$(1)/$(call canonical,$(or $(filter $(compiled_alone),$(2)),$(call unit_folder,$(2))))
target_flags = $(if $(filter undefined,$(origin $(1)_$(2))),$(AM_$(2)),$($(1)_$(2))) $($(2))
compile_lo = $(LIBTOOL) $(AM_V_lt) --tag=CXX $(LIBTOOLFLAGS) --mode=compile $(CXX)
compile_o = $(CXX)

# Arguments: the target's canonical name, its objects' suffix, and the unit.
define add_unit
units += $(3)
$(1)_OBJECTS += $(3).$(2)
$(3).$(2): $(3).cpp | $$(BUILT_SOURCES)
	$$(AM_V_CXX)$$(compile_$(2)) $$(DEFS) $$(DEFAULT_INCLUDES) $$(call target_flags,$(1),CPPFLAGS) \
		$$(call target_flags,$(1),CXXFLAGS) -MT $$@ -MD -MP -MF $(3).d -c -o $$@ $$<
endef

# Arguments: the target's canonical name, its objects' suffix, and its C++ files.
define add_target
$(1)_OBJECTS := $(patsubst %.cu,%.lo,$(filter %.cu,$($(1)_SOURCES)))
$$(foreach file,$(3),$$(eval $$(call unit_name,$(1),$$(file))_files += $$(file)))
$$(foreach unit,$(sort $(foreach file,$(3),$(call unit_name,$(1),$(file)))), \
	$$(eval $$(call add_unit,$(1),$(2),$$(unit))))
endef

# A target with C files keeps automake's rules.
add_targets = $(foreach target,$(call canonical,$(2)),$(if $(filter %.c,$($(target)_SOURCES)),, \
	$(eval $(call add_target,$(target),$(1),$(filter %.cpp %.cc,$($(target)_SOURCES))))))

ifeq ($(UNITY),yes)
$(call add_targets,lo,$(LTLIBRARIES) $(check_LTLIBRARIES))
$(call add_targets,o,$(PROGRAMS) $(check_PROGRAMS))
endif

# A unit keeps its date while it lists the same files. g++ takes every included file for a header,
# where it would warn of members whose types are in an unnamed namespace.
$(units:=.cpp): %.cpp: Makefile $(srcdir)/unity.mk
	@$(MKDIR_P) $(@D) && { \
		printf '#ifndef __clang__\n#pragma GCC diagnostic ignored "-Wsubobject-linkage"\n#endif\n'; \
		printf '#include "%s"\n' $($*_files); } >$@.new && { cmp -s $@.new $@ || cp $@.new $@; }

-include $(wildcard $(units:=.d))

# The files of each unit, on a line.
print-units:
	@printf '%s\n' $(foreach unit,$(units),'$($(unit)_files)')
.PHONY: print-units
