#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "component/team.h"

namespace stretto {

// What a team and its sub-teams know of their faults, and which of those the other ranks have been
// told.
struct FailureState : TeamHealth, NonMovable {
  // A rank that has died, cannot be reached or is masked.
  struct Loss {
    Rank rank;  // In the root team.
    std::string how;
    // Lost after the team failed, so not the cause: a rank may exit on that news.
    bool follows_failure;
    bool is_announced = false;
  };

  ~FailureState() { delete failure.load(); }

  // Keeps the first cause. Thread-safe.
  void set_failure(const Error& error) {
    const auto* cause = new Error(error);
    if (const Error* none = nullptr; !failure.compare_exchange_strong(none, cause)) {
      delete cause;
    }
    is_troubled = true;
  }

  // The team stays troubled, and so serves only expert calls.
  void clear_for_next_generation() {
    if (const Error* cause = failure.exchange(nullptr)) {
      earlier_failures.emplace_back(cause);
    }
    losses.clear();
    is_announced = is_logged = false;
    is_troubled = has_restarted = true;
  }

  std::vector<Loss> losses;
  // Set while this rank is being admitted: whether a rank of the root team was serving, and may
  // still be.
  std::function<bool(Rank)> must_spare;
  // Callers may hold their texts for as long as the team lasts.
  std::vector<std::unique_ptr<const Error>> earlier_failures;
  bool has_restarted = false;
  bool is_announced = false;
  bool is_logged = false;
};

}  // namespace stretto
