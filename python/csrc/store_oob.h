#pragma once

#include <ucc/api/ucc.h>

#include <exception>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "csrc/waiting.h"

namespace stretto::python {

// The out-of-band allgather that bootstraps a team, over a torch store. Instances with the same
// store and name are matched across ranks while they are open together.
//
// A store outlives its groups, whose names recur, and torchrun keeps it when it restarts a job. So
// it may hold what some ranks left of an unfinished exchange, and each exchange needs fresh keys.
// Every rank draws a ticket from a counter. Rank 0's names the session, which it offers together
// with the last ticket drawn. An offer that covers a rank's ticket was made after that rank came.
class StoreOob {
 public:
  StoreOob(c10::intrusive_ptr<c10d::Store> store, const std::string& name, int rank, int size,
           std::chrono::milliseconds timeout);

  ucc_oob_coll_t as_oob();
  // The library sees only a status. This rethrows the exception behind it, if any.
  void rethrow_failure() const;

 private:
  void start(const void* mine, void* all, std::size_t bytes);
  void send();
  void offer_session();
  void look_for_session();
  bool try_finish();
  [[noreturn]] void time_out() const;
  ucc_status_t guarded(c10::function_ref<bool()> step) noexcept;

  c10::intrusive_ptr<c10d::Store> store_;
  int rank_;
  int size_;
  std::chrono::milliseconds timeout_;
  std::string prefix_;
  std::int64_t ticket_;
  std::int64_t session_ = 0;       // Zero until it is known.
  std::string offer_;              // Rank 0's latest.
  int round_ = 0;                  // Allgathers started.
  std::vector<std::string> keys_;  // Empty until this rank has sent its part.
  std::vector<std::uint8_t> mine_;
  std::uint8_t* all_ = nullptr;
  Clock::time_point started_;
  std::exception_ptr failure_;
};

}  // namespace stretto::python
