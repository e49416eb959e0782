#!/usr/bin/env bash
# The FIFO's protocol, as the installed headers give it to a host compiler, under ThreadSanitizer.
here=$(dirname "$0")
source "$here/../tools/expect.sh"

build() { # INCLUDE_DIR
  succeeds c++ -std=c++17 -g -fsanitize=thread -Wall -Wextra -Werror -I"$1" \
    "$here/fifo_threads.cc" -o "$scratch/fifo_threads"
}

# The sanitizer's fixed address ranges do not survive every kernel's randomisation.
fifo_threads=(setarch -R "$scratch/fifo_threads")
setarch -R true || fifo_threads=("$scratch/fifo_threads")

build "$STRETTO_PREFIX/include"
succeeds "${fifo_threads[@]}"
prints '^0 of 19128 commands went wrong$'

# The sanitizer must notice a protocol that does not release.
cp -r "$STRETTO_PREFIX/include" "$scratch/weakened"
sed -i 's/__ATOMIC_RELEASE/__ATOMIC_RELAXED/' "$scratch/weakened/stretto/channel_fifo.hpp"
build "$scratch/weakened"
TSAN_OPTIONS=halt_on_error=1 exits 66 "${fifo_threads[@]}"
prints 'ThreadSanitizer: data race'
