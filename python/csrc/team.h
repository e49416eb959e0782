#pragma once

#include <ucc/api/ucc.h>

#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "csrc/call_builder.h"

namespace stretto::python {

// A team of the process's context, whose ranks found each other through a torch store. Its
// operations and expert handles keep it alive.
class Team {
 public:
  // Blocks until all ranks have joined. `name` separates teams that share the store. Errors name
  // `global_ranks`, if there are any. If `parent` fails meanwhile, some rank will never join, so
  // the parent's failure is thrown.
  Team(c10::intrusive_ptr<c10d::Store> store, const std::string& name, int rank, int size,
       std::chrono::milliseconds timeout, const std::vector<std::uint64_t>& global_ranks = {},
       const Team* parent = nullptr);
  // Takes over a team that is usable already.
  Team(ucc_team_h formed, std::chrono::milliseconds timeout);

  ucc_team_h handle() const { return handle_.get(); }
  int rank() const { return rank_; }
  int size() const { return size_; }
  std::chrono::milliseconds timeout() const { return timeout_; }
  std::atomic<int>& open_operations(CallBuilder::Kind kind) {
    return open_operations_[static_cast<int>(kind)];
  }
  std::string history(bool as_json) const;

  // Null unless the team has failed.
  const char* failure() const;
  bool has_timed_out() const;

  void abort(const std::string& reason) const;
  // Aborts the team for a deadline that the backend keeps itself.
  void time_out(const std::string& reason);
  // Tells the library of a call that the backend refused, since peers may wait in it. `match_args`
  // identifies a send or receive.
  void note_refusal(const char* reason, const ucc_coll_args_t* match_args) const;

  // Throws `cause`, which names ranks within the team, with the group's global ranks appended.
  [[noreturn]] void throw_failure(const char* cause) const;
  // Throws the cause if the team has failed.
  void check_health();
  // Like `check`, for an init or a post, but throws the team's failure if the team has failed.
  void check_status(ucc_status_t status);

  // No caller waits for a CUDA operation to complete, so its failure is kept for `raise_unraised`,
  // unless some failure has been raised.
  void keep_unraised(std::exception_ptr failure);
  void note_raised();
  void raise_unraised();

 private:
  struct Destroy {
    void operator()(ucc_team_h team) const;
  };

  void wait_for_all();

  std::unique_ptr<std::remove_pointer_t<ucc_team_h>, Destroy> handle_;
  int rank_;
  int size_;
  std::chrono::milliseconds timeout_;
  std::string membership_;
  std::array<std::atomic<int>, 3> open_operations_{};
  std::atomic<bool> missed_deadline_ = false;
  std::mutex mutex_;
  std::exception_ptr unraised_;
  bool has_raised_ = false;
};

inline double in_seconds(std::chrono::milliseconds time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace stretto::python
