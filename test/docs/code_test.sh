#!/usr/bin/env bash
# The code in the manual compiles, and its Python runs. It comes in fragments, so each page has
# frames that declare what it leaves out, and include its blocks by names such as 1.c.
source "$(dirname "$0")/pages.sh"
frames=$STRETTO_SOURCE/test/docs/frames
nvcc=$(sed -n 's/^NVCC = //p' "$STRETTO_BUILD/Makefile")
strict=(-fsyntax-only -Wall -Werror -I. -I"$STRETTO_PREFIX/include")
left_out=()

run_python() { # FRAME
  make --silent -C "$STRETTO_BUILD" python PYTHON="$STRETTO_PYTHON"
  succeeds env PYTHONPATH="$STRETTO_BUILD/python" "$STRETTO_PYTHON" -m torch.distributed.run \
    --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 "$1"
}

try_frame() { # FRAME
  case $1 in
    *.c) succeeds cc -std=c11 "${strict[@]}" "$1" ;;
    *.cc) succeeds c++ -std=c++20 "${strict[@]}" -I"$STRETTO_SOURCE"/{src,tools,test/gtest} "$1" ;;
    *.cu) has_transport cuda || return 1
      succeeds "$nvcc" -arch=sm_80 -ptx -Werror all-warnings -I. -I"$STRETTO_PREFIX/include" "$1" ;;
    *.py) [[ -n ${STRETTO_PYTHON:-} ]] && ! is_sanitized || return 1
      run_python "$1" ;;
  esac
}

for page in "${pages[@]}"; do
  open_page "$page"
  for block in [0-9]*.{c,cpp,cuda,python}; do
    [[ ! -f $block ]] || grep -qsF "\"$block\"" "$frames/$name".* || fail "no frame takes $block of $name.md"
  done
  for frame in "$frames/$name".*; do
    [[ ! -f $frame ]] || try_frame "$frame" || left_out+=("${frame##*/}")
  done
done
((${#left_out[@]} == 0)) || skip "${left_out[*]} need CUDA or STRETTO_PYTHON; the rest passed"
