#!/usr/bin/env bash
# Our headers declare all that upstream UCC 1.8's do, with the same types, layouts and values.
here=$(dirname "$0")
source "$here/../tools/expect.sh"

upstream=${STRETTO_MPI:-/nonexistent}/include
grep -sq '"1\.8\.0"' "$upstream/ucc/api/ucc_version.h" || skip "needs upstream UCC 1.8.0's headers beside Open MPI's"
hash clang-19 jq || skip "needs clang-19 and jq"

printf '#include <%s.h>\n' stddef stdint stdio >"$scratch/system.c"
{ cat "$scratch/system.c" && printf 'int end_of_system_headers;\n#include <ucc/api/ucc.h>\n'; } >"$scratch/all.c"

macros_of() { clang-19 -I"$upstream" -E -dM "$1" | sort; }

# A macro with parameters is tried on sample arguments. The revision is each project's own.
probe_macros() {
  comm -13 <(macros_of "$scratch/system.c") <(macros_of "$scratch/all.c") | awk '
    NF == 2 || $2 == "UCC_GIT_REVISION" { print "#ifndef " $2 "\n#error " $2 " is missing\n#endif"; next }
    $3 ~ /^"/ { print "TEXT(" $2 ");"; next }
    { sub(/\([^,]*\)/, "(5)", $2); sub(/\(.*,.*\)/, "(3, 7)", $2); print "CONSTANT(" $2 ");" }'
}

{
  clang-19 -I"$upstream" -fsyntax-only -Xclang -ast-dump=json "$scratch/all.c" | jq -rf "$here/declarations.jq"
  probe_macros
} >"$scratch/declarations.inc"

describe() { # INCLUDE_DIR
  clang-19 -I"$1" -I"$scratch" -o "$scratch/probe" "$here/probe.cc" -lstdc++ && "$scratch/probe"
}

matches_upstream() { describe "$1" 2>&1 | diff "$scratch/expected" - >"$output"; }

describe "$upstream" >"$scratch/expected"
matches_upstream "$STRETTO_PREFIX/include" || fail "the headers differ from upstream's (<)"

# The comparison must notice each kind of slip.
notices() { # SED_SCRIPT PATTERN
  last_command="the comparison after $1"
  rm -rf "$scratch/mutated"
  cp -r "$STRETTO_PREFIX/include" "$scratch/mutated"
  sed -i "$1" "$scratch"/mutated/ucc/api/*.h
  if matches_upstream "$scratch/mutated"; then fail "nothing differs after $1"; fi
  prints "$2"
}
notices 's/UCC_OP_AVG = 12/UCC_OP_AVG = 11/' '> constant UCC_OP_AVG: 11'
notices 's/UCC_PREDEFINED_DT(13)/UCC_PREDEFINED_DT(10)/' '> constant UCC_DT_BFLOAT16: 80'
notices 's/^    int64_t stride;/    int32_t stride;/' '> member struct ucc_coll_args active_set.stride: 4 '
notices 's/uint32_t num_contexts/uint64_t num_contexts/' '> function ucc_team_create_post'
notices 's/ucc_ee_wait/ucc_ee_await/' "undeclared identifier 'ucc_ee_wait'"

echo "equal to upstream's: $(cut -d' ' -f1 "$scratch/expected" | sort | uniq -c | xargs)"
