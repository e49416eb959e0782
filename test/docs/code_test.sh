#!/usr/bin/env bash
# The code in the manual compiles, and its Python runs. It comes in fragments, so each page has
# frames that declare what it leaves out, and include its blocks by names such as 1.c.
# Whole files and excerpts of the examples need no frame, since other tests run them.
source "$(dirname "$0")/pages.sh"
frames=$STRETTO_SOURCE/test/docs/frames
nvcc=$(sed -n 's/^NVCC = //p' "$STRETTO_BUILD/Makefile")
strict=(-fsyntax-only -Wall -Werror -I. -I"$STRETTO_PREFIX/include")
examples=$(cat "$STRETTO_SOURCE"/contrib/examples/*.[ch])
left_out=()
if find_torch; then has_torch=true; else has_torch=false; fi

try_frame() { # FRAME
  case $1 in
    *.c) succeeds cc -std=c11 "${strict[@]}" "$1" ;;
    *.cc) succeeds c++ -std=c++20 "${strict[@]}" -I"$STRETTO_SOURCE"/{src,tools,test/gtest} "$1" ;;
    *.cu) has_transport cuda || return 1
      succeeds "$nvcc" -arch=sm_80 -ptx -Werror all-warnings -I. -I"$STRETTO_PREFIX/include" "$1" ;;
    *.py) $has_torch || return 1
      succeeds bash -c 'torchrun --nproc-per-node 2 "$@"' - "$1" ;;
  esac
}

is_tested() { # BLOCK
  local file
  file=$(file_name_of "$1")
  grep -qsF "\"$1\"" "$frames/$name".* || [[ $examples == *"$(<"$1")"* ]] ||
    [[ -n $file && $(blocks sh) == *" $file"* ]]
}

for page in "${pages[@]}"; do
  open_page "$page"
  for block in [0-9]*.{c,cpp,cuda,python}; do
    [[ ! -f $block ]] || is_tested "$block" || fail "nothing tests $block of $name.md"
  done
  for frame in "$frames/$name".*; do
    [[ ! -f $frame ]] || try_frame "$frame" || left_out+=("${frame#"$frames"/}")
  done
done
((${#left_out[@]} == 0)) || skip "${left_out[*]} need CUDA or STRETTO_PYTHON; the rest passed"
