#!/usr/bin/env bash
# Runs the examples of some pages under docs/. A page's `sh` blocks are one script. An `ini` block
# is written to the file that its first line names, and each line of a `text` block but "..." must
# be printed by that script. `bash` blocks need a launcher or a GPU, and are not run.
source "$(dirname "$0")/expect.sh"
if is_sanitized; then skip "a sanitized library takes only sanitized components"; fi
has_transport ucp || skip "the examples need UCX"
export PATH=$STRETTO_PREFIX/bin:$PATH PKG_CONFIG_PATH=$STRETTO_PREFIX/lib/pkgconfig
unset UCC_CONFIG_FILE

for page in tuning tools differences writing-a-transport; do
  mkdir "$scratch/$page"
  cd "$scratch/$page"
  ln -s "$STRETTO_SOURCE"/{contrib,tools} .
  touch expected
  awk '/^```/ { kind = kind == "" ? substr($0, 4) : ""; file = ""; next }
    kind == "ini" && file == "" { file = $2 }
    kind == "ini" { print >file }
    kind == "sh" { print >"script" }
    kind == "text" && $1 != "..." { print >"expected" }' "$STRETTO_SOURCE/docs/$page.md"
  succeeds env HOME="$PWD" bash -eo pipefail script
  prints_times 0 ' WARN: '
  while IFS= read -r line; do
    sed "s|$PWD|~|g" "$output" | grep -xF -- "$line" >/dev/null || fail "docs/$page.md shows '$line'"
  done <expected
done
