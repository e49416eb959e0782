#pragma once

#include <ucc/api/ucc.h>

#include <chrono>
#include <memory>
#include <torch/csrc/distributed/c10d/Store.hpp>

namespace stretto::python {

// A team of the process's context, whose ranks found each other through a torch store.
class Team {
 public:
  // Blocks until all ranks have come. `name` keeps apart teams that share the store. If `parent`
  // fails meanwhile, some rank will not come, and that is thrown.
  Team(c10::intrusive_ptr<c10d::Store> store, const std::string& name, int rank, int size,
       std::chrono::milliseconds timeout, const Team* parent = nullptr);

  ucc_team_h handle() const { return handle_.get(); }
  int rank() const { return rank_; }
  int size() const { return size_; }
  std::chrono::milliseconds timeout() const { return timeout_; }

  void abort(const std::string& reason) const;
  // Throws the cause if the team has failed.
  void check_health() const;

 private:
  struct Destroy {
    void operator()(ucc_team_h team) const;
  };

  void wait_for_all() const;

  std::unique_ptr<std::remove_pointer_t<ucc_team_h>, Destroy> handle_;
  int rank_;
  int size_;
  std::chrono::milliseconds timeout_;
};

inline double in_seconds(std::chrono::milliseconds time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace stretto::python
