#include "csrc/team.h"

#include <c10/util/ScopeExit.h>
#include <stretto/faults.h>

#include "csrc/context.h"
#include "csrc/error.h"
#include "csrc/request.h"
#include "csrc/store_oob.h"
#include "csrc/waiting.h"
#include "gpu/memory.h"

namespace stretto::python {

Team::Team(c10::intrusive_ptr<c10d::Store> store, const std::string& name, int rank, int size,
           std::chrono::milliseconds timeout, const std::vector<std::uint64_t>& global_ranks,
           const Team* parent)
    : rank_(rank),
      size_(size),
      timeout_(timeout),
      membership_(global_ranks.empty() ? ""
                                       : c10::str(" (this group's ranks are the global ranks ",
                                                  c10::Join(", ", global_ranks), ")")) {
  ucc_context_h owner = context();
  StoreOob exchange(std::move(store), name, rank, size, timeout);
  const ucc_team_params_t params{.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = exchange.as_oob()};
  ucc_team_h forming = nullptr;
  check(ucc_team_create_post(&owner, 1, &params, &forming));
  handle_.reset(forming);
  wait_until([&] {
    const ucc_status_t status = ucc_team_create_test(forming);
    exchange.rethrow_failure();
    check(status);
    if (const char* cause = parent != nullptr ? parent->failure() : nullptr) {
      throw_failure(cause);
    }
    return status == UCC_OK;
  });
  wait_for_all();
}

Team::Team(ucc_team_h formed, std::chrono::milliseconds timeout)
    : handle_(formed), timeout_(timeout) {
  ucc_team_attr_t attributes{.mask = UCC_TEAM_ATTR_FIELD_EP | UCC_TEAM_ATTR_FIELD_SIZE};
  check(ucc_team_get_attr(formed, &attributes));
  rank_ = static_cast<int>(attributes.ep);
  size_ = static_cast<int>(attributes.size);
}

// The rank that serves the store must not leave while others still read from it.
void Team::wait_for_all() {
  ucc_coll_args_t args{.coll_type = UCC_COLL_TYPE_BARRIER};
  const Request barrier(*this, args, timeout_);
  const auto end = c10::make_scope_exit([&] {
    while (!barrier.has_ended()) {
      stretto_team_abort(handle(), "forming the team was interrupted");
      ucc_context_progress(context());
    }
  });
  check_status(ucc_collective_post(barrier.handle()));
  wait_until([&] { return barrier.has_ended(); });
  if (barrier.status() < UCC_OK) {
    throw_failure(barrier.error());
  }
}

std::string Team::history(bool as_json) const {
  char* text = nullptr;
  check(stretto_team_history(handle(), as_json ? STRETTO_FORMAT_JSON : STRETTO_FORMAT_TEXT, &text));
  return std::unique_ptr<char, decltype(&std::free)>(text, &std::free).get();
}

void Team::abort(const std::string& reason) const {
  check(stretto_team_abort(handle(), reason.c_str()));
}

void Team::time_out(const std::string& reason) {
  if (failure() == nullptr) {
    missed_deadline_ = true;
    abort(reason);
  }
}

bool Team::has_timed_out() const {
  return missed_deadline_ || stretto_team_status(handle(), nullptr) == UCC_ERR_TIMED_OUT;
}

void Team::note_refusal(const char* reason, const ucc_coll_args_t* match_args) const {
  stretto_team_note_refusal(handle(), match_args, UCC_ERR_INVALID_PARAM, reason);
}

void Team::throw_failure(const char* cause) const {
  C10_THROW_ERROR(DistBackendError, cause + membership_);
}

const char* Team::failure() const {
  const char* cause = nullptr;
  return stretto_team_status(handle(), &cause) != UCC_OK ? cause : nullptr;
}

void Team::check_health() {
  if (const char* cause = failure()) {
    note_raised();
    throw_failure(cause);
  }
}

void Team::check_status(ucc_status_t status) {
  if (status < UCC_OK) {
    check_health();
    check(status);
  }
}

void Team::keep_unraised(std::exception_ptr failure) {
  const std::lock_guard lock(mutex_);
  if (!has_raised_ && !unraised_) {
    unraised_ = std::move(failure);
  }
}

void Team::note_raised() {
  const std::lock_guard lock(mutex_);
  has_raised_ = true;
  unraised_ = nullptr;
}

void Team::raise_unraised() {
  const std::lock_guard lock(mutex_);
  if (unraised_) {
    has_raised_ = true;
    std::rethrow_exception(std::exchange(unraised_, nullptr));
  }
}

void Team::Destroy::operator()(ucc_team_h team) const {
  if (!is_forked_child()) {
    empty_pools();
    ucc_team_destroy(team);
  }
}

}  // namespace stretto::python
