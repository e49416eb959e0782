// The checked longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "simulation/grid.h"

#include <ucontext.h>

#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <utility>
#include <vector>

#include "simulation/sparse_memory.h"

namespace stretto::test::simulation {

constinit thread_local Position position{};

namespace {

constexpr unsigned lanes = 32;

// The fibers of one block, and their barriers. They switch by longjmp, since swapcontext makes a
// system call.
class Block : NonMovable {
 public:
  explicit Block(const std::function<void()>& kernel) : kernel_(kernel) { getcontext(&context_); }

  void run() {
    for (unsigned thread = 0; thread < position.threads; ++thread) {
      polling_.push_back(thread);
    }
    while (!polling_.empty()) {
      for (ready_.swap(polling_); !ready_.empty();) {
        position.thread = ready_.back();
        ready_.pop_back();
        resume();
      }
      std::this_thread::yield();
    }
    if (block_.members != 0) {
      std::fputs("a block's threads wait at different barriers\n", stderr);
      std::abort();
    }
  }

  const std::array<std::uint64_t, lanes>& exchange_in_warp(std::uint64_t value) {
    Warp& warp = warps_[position.thread / lanes];
    std::array<std::uint64_t, lanes>& values = warp.values[warp.barrier.passed % 2];
    values[position.thread % lanes] = value;
    await(warp.barrier);
    return values;
  }

  bool all_in_block(bool condition) {
    bool& all = conditions_[block_.passed % 2];
    all = condition && (all || block_.waiting.empty());
    await(block_);
    return all;
  }

  void yield() {
    polling_.push_back(position.thread);
    suspend();
  }

  static thread_local Block* current;

 private:
  static constexpr std::size_t stack_bytes = 32 * kib;

  struct Fiber {
    std::jmp_buf registers;
    bool has_started = false;
  };

  struct Barrier {
    unsigned members;
    unsigned passed = 0;
    std::vector<unsigned> waiting = {};
  };

  struct Warp {
    Barrier barrier{lanes};
    std::array<std::array<std::uint64_t, lanes>, 2> values{};
  };

  static void run_fiber() {
    current->kernel_();
    for (Barrier* barrier : {&current->warps_[position.thread / lanes].barrier, &current->block_}) {
      --barrier->members;
      current->release_if_full(*barrier);
    }
    current->suspend();
  }

  void resume() {
    if (_setjmp(scheduler_) != 0) {
      return;
    }
    Fiber& fiber = fibers_[position.thread];
    if (std::exchange(fiber.has_started, true)) {
      _longjmp(fiber.registers, 1);
    }
    context_.uc_stack = {.ss_sp = stacks_.data() + position.thread * stack_bytes,
                         .ss_size = stack_bytes};
    makecontext(&context_, run_fiber, 0);
    setcontext(&context_);
  }

  void suspend() {
    if (_setjmp(fibers_[position.thread].registers) == 0) {
      _longjmp(scheduler_, 1);
    }
  }

  void await(Barrier& barrier) {
    barrier.waiting.push_back(position.thread);
    release_if_full(barrier);
    suspend();
  }

  void release_if_full(Barrier& barrier) {
    if (barrier.waiting.size() == barrier.members) {
      ++barrier.passed;
      ready_.insert(ready_.end(), barrier.waiting.begin(), barrier.waiting.end());
      barrier.waiting.clear();
    }
  }

  const std::function<void()>& kernel_;
  SparseMemory stacks_{position.threads * stack_bytes};
  std::vector<Fiber> fibers_ = std::vector<Fiber>(position.threads);
  std::vector<Warp> warps_ = std::vector<Warp>(position.threads / lanes);
  Barrier block_{position.threads};
  std::array<bool, 2> conditions_{};
  std::vector<unsigned> ready_;
  std::vector<unsigned> polling_;
  ucontext_t context_{};
  std::jmp_buf scheduler_{};
};

thread_local Block* Block::current = nullptr;

}  // namespace

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  std::vector<std::jthread> running(blocks);
  for (unsigned index = 0; index < blocks; ++index) {
    running[index] = std::jthread([=, &kernel] {
      position = {.threads = threads, .block = index, .blocks = blocks};
      Block block(kernel);
      Block::current = &block;
      block.run();
    });
  }
}

const std::array<std::uint64_t, 32>& exchange_in_warp(std::uint64_t value) {
  return Block::current->exchange_in_warp(value);
}

bool all_in_block(bool condition) { return Block::current->all_in_block(condition); }

void yield() { Block::current->yield(); }

}  // namespace stretto::test::simulation
