// Runs a kernel on the CPU. A block is a thread, and each of its CUDA threads a fiber that runs
// until it synchronises or polls.
#pragma once

#include <array>
#include <cstdint>
#include <functional>

namespace stretto::test::simulation {

// Where the calling fiber is in its grid.
struct Position {
  unsigned thread;
  unsigned threads;
  unsigned block;
  unsigned blocks;
};

extern constinit thread_local Position position;

// Returns when every block has ended. `threads` is a multiple of 32.
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);

// The functions below are for fibers.

// Waits for the warp, and returns what each lane has passed. That lasts until the next call.
const std::array<std::uint64_t, 32>& exchange_in_warp(std::uint64_t value);
// Waits for the block, and returns whether all have passed true.
bool all_in_block(bool condition);
// Lets every other fiber run first. A loop that polls must call it.
void yield();

}  // namespace stretto::test::simulation
