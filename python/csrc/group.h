#pragma once

#include <array>
#include <atomic>
#include <exception>
#include <mutex>

#include "csrc/call_builder.h"
#include "csrc/team.h"

namespace stretto::python {

// A process group's shared state: its team, its open operations and any failure that has not been
// raised. Operations keep it alive.
class Group {
 public:
  // `global_ranks` is empty for the default group.
  Group(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
        std::chrono::milliseconds timeout, const std::vector<std::uint64_t>& global_ranks);

  const Team& team() const { return team_; }

  std::atomic<int>& open_operations(CallBuilder::Kind kind) {
    return open_operations_[static_cast<int>(kind)];
  }

  // The library names ranks by their place in the team. This adds which ones those are.
  [[noreturn]] void throw_failure(const char* cause) const;
  // Throws the cause if the team has failed.
  void check_health();

  // Nobody waits for the end of a CUDA operation, so its failure is kept until one has been raised.
  void keep_unraised(std::exception_ptr failure);
  void note_raised();
  void raise_unraised();

 private:
  Team team_;
  std::string membership_;
  std::array<std::atomic<int>, 3> open_operations_{};
  std::mutex mutex_;
  std::exception_ptr unraised_;
  bool has_raised_ = false;
};

}  // namespace stretto::python
