#include "components/tl/nccl/communicator.h"

#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>

#include "base/clock.h"
#include "base/thread.h"
#include "components/cuda/wrappers.h"

namespace stretto::nccl {

using gpu::PrimaryContext;

// What a Communicator shares with its threads.
struct Communicator::State {
  explicit State(int device) : context(device) {}

  template <class Change>
  void update(Change change) {
    const std::lock_guard held(mutex);
    change();
    changed.notify_all();
  }

  template <class Condition>
  void await(Condition condition) {
    std::unique_lock held(mutex);
    changed.wait(held, condition);
  }

  void run(const Job& job) {
    std::optional<Error> failure;
    try {
      const PrimaryContext::Entered entered(context);
      const std::lock_guard held(calling);
      const gpu::Stream stream = gpu::make_stream();
      job(handle, stream.get());
    } catch (...) {
      failure = current_error();
    }
    update([&] {
      error = failure;
      is_busy = false;
    });
  }

  // Inside a group, ncclCommAbort only raises the flags that kernels and calls poll, and the end of
  // the group frees the communicator. So other threads may be using it in between.
  void end(bool aborts) {
    await([this] { return handle != nullptr || !is_busy; });
    if (handle != nullptr) {
      const PrimaryContext::Entered entered(context);
      if (aborts) {
        library().group_start();
        library().abort(handle);
        await([this] { return is_released && !is_busy; });
        library().group_end();
      } else {
        library().destroy(handle);
      }
    }
    update([this] { has_ended = true; });
  }

  static void start_ending(const std::shared_ptr<State>& state, bool aborts) {
    if (!state->is_ending.exchange(true)) {
      start_thread("stretto-nccl", [state, aborts] { state->end(aborts); }).detach();
    }
  }

  static void await_at_exit(const std::shared_ptr<State>& state, double seconds) {
    struct Flush {
      std::weak_ptr<State> state;  // Its thread holds it until the end.
      double deadline;
      pid_t process = getpid();
    };
    const auto await = [](int status, void* argument) {
      const std::unique_ptr<Flush> flush(static_cast<Flush*>(argument));
      while (status == EXIT_SUCCESS && getpid() == flush->process && !flush->state.expired() &&
             now() < flush->deadline) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
    };
    on_exit(await, new Flush{state, now() + seconds});
  }

  const PrimaryContext context;
  std::mutex calling;
  std::atomic<Handle> handle = nullptr;
  std::atomic<bool> is_ending = false;

  std::mutex mutex;  // Guards the members below.
  std::condition_variable changed;
  std::optional<Error> error;
  bool is_busy = false;
  bool is_released = false;
  bool has_ended = false;
};

Communicator::Communicator(int device, const UniqueId& id, Rank rank, Rank size, Job warm_up)
    : state_(std::make_shared<State>(device)) {
  start([&state = *state_, id, rank, size, warm_up = std::move(warm_up)](Handle /*none*/,
                                                                         cudaStream_t stream) {
    Handle handle = create_communicator(id, rank, size);
    state.update([&] { state.handle = handle; });
    if (!state.is_ending) {
      warm_up(handle, stream);
    }
  });
}

// A good end waits until NCCL has sent what its kernels left in its buffers, which an abort would
// drop. That, and freeing the memory, go on in the background if they take long.
Communicator::~Communicator() {
  using std::chrono::milliseconds;
  const bool is_sound = !is_busy() && !error();
  const milliseconds patience(is_left_to_graphs_ || is_busy() ? 50 : 2000);
  state_->update([this] { state_->is_released = true; });
  State::start_ending(state_, /*aborts=*/!is_sound);
  std::unique_lock held(state_->mutex);
  if (!state_->changed.wait_for(held, patience, [this] { return state_->has_ended; }) && is_sound &&
      seconds_at_exit_ > 0) {
    State::await_at_exit(state_, seconds_at_exit_);
  }
}

void Communicator::start(Job job) {
  state_->update([this] { state_->is_busy = true; });
  start_thread("stretto-nccl", [state = state_, job = std::move(job)] {
    state->run(job);
  }).detach();
}

bool Communicator::is_busy() const {
  const std::lock_guard held(state_->mutex);
  return state_->is_busy;
}

std::optional<Error> Communicator::error() const {
  const std::lock_guard held(state_->mutex);
  Result result = Result::success;
  if (!state_->error && handle() != nullptr) {
    library().async_error(handle(), &result);
  }
  return result == Result::success || result == Result::in_progress
             ? state_->error
             : error_of(result, "NCCL has failed");
}

std::mutex& Communicator::mutex() const { return state_->calling; }

Handle Communicator::handle() const { return state_->handle; }

void Communicator::abort() noexcept { State::start_ending(state_, /*aborts=*/true); }

Handle create_communicator(const UniqueId& id, Rank rank, Rank size) {
  constexpr std::string_view action = "creating an NCCL communicator";
  Handle handle = nullptr;
  const Result result =
      library().init_rank(&handle, static_cast<int>(size), id, static_cast<int>(rank));
  complete(handle, result, action);
  if (Result pending{}; library().async_error(handle, &pending) == Result::success) {
    complete(handle, pending, action);
  }
  return handle;
}

void complete(Handle handle, Result result, std::string_view action) {
  while (result == Result::in_progress) {
    sched_yield();
    check(library().async_error(handle, &result), action);
  }
  check(result, action);
}

}  // namespace stretto::nccl
