// The objects behind the opaque handles of the C interface.
#pragma once

#include <atomic>
#include <shared_mutex>

#include "api/boundary.h"
#include "api/mortal.h"
#include "core/library.h"
#include "core/team_maker.h"

struct ucc_lib_config : stretto::Config, stretto::api::Mortal<ucc_lib_config> {};
struct ucc_context_config : stretto::Config, stretto::api::Mortal<ucc_context_config> {};

struct ucc_lib_info : stretto::Library, stretto::api::Mortal<ucc_lib_info> {
  using Library::Library;
};

struct ucc_context : stretto::Context, stretto::api::Mortal<ucc_context> {
  using Context::Context;

  void free_destroyed_teams();

  ucc_context_type_t type = UCC_CONTEXT_SHARED;
  std::atomic<std::size_t> live_teams = 0;
  // MPI may free a communicator while a collective on it is pending.
  std::vector<std::unique_ptr<ucc_team>> destroyed_teams;
};

struct ucc_team : stretto::TeamMaker, stretto::api::Mortal<ucc_team> {
  explicit ucc_team(ucc_context& owner) : TeamMaker(owner), owner(owner) { ++owner.live_teams; }
  ~ucc_team() { --owner.live_teams; }

  ucc_context& owner;
  // The thread that sees an abort may destroy the team before the one that aborts has returned.
  std::shared_mutex aborting;
  ucc_post_ordering_t ordering = UCC_COLLECTIVE_POST_ORDERED;
  std::vector<std::uint64_t> endpoints;  // The caller's names for the ranks.
};

namespace stretto::api {

void check_oob(const ucc_oob_coll_t& oob);

// Fails if the request is running, or has run and is not persistent.
Task& postable_task_of(ucc_coll_req_h request);

}  // namespace stretto::api
