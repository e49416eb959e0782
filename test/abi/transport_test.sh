#!/usr/bin/env bash
# CMake finds a moved install, and the example transport that it builds there wins by its score.
source "$(dirname "$0")/../tools/expect.sh"
if is_sanitized; then skip "a sanitized library takes only sanitized components"; fi
command -v cmake >/dev/null || skip "needs CMake"
cd "$scratch"

mkdir project
cat >project/CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.18)
project(user C CXX)
find_package(ucc 2.0 QUIET)
if(ucc_FOUND)
  message(FATAL_ERROR "1.8 was taken for 2.0")
endif()
find_package(UCC 1.2 REQUIRED)
add_executable(program program.c)
target_link_libraries(program ucc::ucc)
add_subdirectory("$ENV{STRETTO_SOURCE}/contrib/examples/transport" star)
END
echo '#include <ucc/api/ucc.h>
int main(void) { return puts(ucc_get_version_string()) < 0; }' >project/program.c
succeeds cmake -S project -B build -DCMAKE_PREFIX_PATH="$STRETTO_PREFIX" -DCMAKE_CXX_FLAGS=-Wall
succeeds cmake --build build
succeeds build/program
prints '^1\.8\.0$'

perftest=("$STRETTO_PREFIX/bin/ucc_perftest" --np 3 -n 2 -w 0 --check -b 1k -e 2k)
export UCC_COMPONENT_PATH=$scratch/build/star
for flags in -p '-i -o avg'; do
  # shellcheck disable=SC2086  # They are meant to be split.
  succeeds "${perftest[@]}" $flags
  prints '^ +1024 .* tl/star hub$' '^ +2048 .* tl/shm ' '^Check: 6 calls were right'
done
printf '[team_size=3]\nUCC_TL_STAR_MAX_SIZE=8k\n[team_size=4]\nUCC_TL_STAR_MAX_SIZE=0' >ucc.conf
succeeds env UCC_CONFIG_FILE=ucc.conf "${perftest[@]}"
prints_times 2 ' tl/star hub$'
succeeds env UCC_TL_STAR_TUNE=29 "${perftest[@]}"
prints_times 2 ' tl/shm '

mkdir stale
cat >stale/component.c <<'END'
const struct { const char* build_id; void* make; } stretto_component_v1 = {"0.0.0-1"};
END
succeeds cc -shared -fPIC -o stale/libucc_tl_stale.so stale/component.c
succeeds env UCC_COMPONENT_PATH="stale:absent:$UCC_COMPONENT_PATH" "$STRETTO_PREFIX/bin/ucc_info" -v
prints 'WARN.*libucc_tl_stale.so was not loaded: it is from build 0.0.0-1' \
  'WARN.*there is no libucc_tl_\*.so in absent' '^# Components:.* tl/star'
