#pragma once

#include <deque>
#include <optional>

#include "core/task.h"

namespace stretto {

class Context;

// An execution engine: it posts requests behind a CUDA stream's work, or behind a caller's events.
class Engine : Pinned {
 public:
  Engine(Context& context, const ucc_ee_params_t& params);

  Context& context() const { return context_; }
  bool holds_requests() const { return !held_.empty(); }

  void post(Task& task);
  // Lets one request of a CPU engine start, now or when it is posted.
  void signal();
  std::optional<ucc_ev_t> take_event();

 private:
  void start(Task& task);

  Context& context_;
  ucc_ee_params_t params_;
  std::deque<Task*> held_;
  std::size_t early_signals_ = 0;
  std::deque<ucc_ev_t> events_;
};

}  // namespace stretto
