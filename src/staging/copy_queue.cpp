#include "staging/copy_queue.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <utility>

#include "base/clock.h"
#include "component/context.h"
#include "component/numbering.h"

namespace stretto {
namespace {

constexpr double seconds_per_health_check = 2;

}  // namespace

CopyQueue::CopyQueue(Context& context, Copier& copier, std::size_t holds)
    : context_(context),
      copier_(copier),
      holds_(holds),
      memory_(context.device_memory().take_pinned(copier, (1 + holds) * sizeof(std::uint32_t))),
      marks_(static_cast<std::uint32_t>(context.counter_start())),
      run_(marks_) {
  std::ranges::fill(words(), marks_);
}

std::uint32_t CopyQueue::enqueue(void* stream, std::span<const Move> moves,
                                 std::span<const Move> more_moves) {
  // The mark follows even a failure, so that `close` can wait for the copies before it.
  std::exception_ptr failure;
  try {
    for (const std::span<const Move> list : {moves, more_moves}) {
      for (const Move& move : list) {
        move.from.count == 1 ? copier_.copy(move.to.first, move.from.first, stream)
                             : copier_.copy_rows(move.to, move.from, stream);
      }
    }
  } catch (const Error&) {
    failure = std::current_exception();
  }
  copier_.signal(reached(), marks_ + 1, stream);
  ++marks_;
  next_health_check_ = now() + seconds_per_health_check;
  if (failure) {
    std::rethrow_exception(failure);
  }
  return marks_;
}

bool CopyQueue::has_reached(std::uint32_t mark) {
  if (!precedes(std::atomic_ref(reached()).load(std::memory_order_acquire), mark)) {
    return true;
  }
  if (!context_.on_progress_thread() && now() > next_health_check_) {
    copier_.check_health();
    next_health_check_ = now() + seconds_per_health_check;
  }
  return false;
}

void CopyQueue::begin_holding() {
  hold_.emplace();
  context_.device_memory().count_held_stream(+1);
  ++run_;
}

void CopyQueue::hold(std::size_t index, void* stream) {
  copier_.await(released(index), run_, stream);
}

void CopyQueue::release(std::size_t index) {
  std::atomic_ref(released(index)).store(run_, std::memory_order_release);
  if (index + 1 == holds_) {
    context_.device_memory().count_held_stream(-1);
    hold_.reset();
  }
}

bool CopyQueue::close() noexcept {
  for (std::size_t index = 0; hold_; ++index) {
    release(index);
  }
  try {
    return has_reached(marks_);
  } catch (...) {
    return true;
  }
}

}  // namespace stretto
