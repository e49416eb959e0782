#pragma once

#include <optional>

#include "algorithms/ep/token_list.h"
#include "ep/handle.h"

namespace stretto::ep {

inline constexpr std::int64_t no_row = -1;

// The result of a plan on host memory: which tokens go to and come from each rank, and the output
// row of each.
struct HostRoutes : Routes, Pooled {
  HostRoutes(const stretto_ep_plan_args_t& plan, const Group& group);

  // Returns the handle's routes. Fails unless its plan has been posted.
  static HostRoutes& of(const Handle& handle);

  void describe(stretto_ep_handle_info_t& info) const override;

  bool is_on(Rank owner, std::int32_t expert) const {
    return expert != no_expert && placement.rank_of(expert) == owner;
  }

  // The row of each slot of an incoming entry, or no_row if its expert is elsewhere or its row was
  // dropped. In the BY_RANK layout, slots share their row.
  std::span<const std::int64_t> rows_of(std::size_t entry) const {
    return rows.span().subspan(entry * top_k, top_k);
  }
  bool by_rank() const { return recv_layout.layout == STRETTO_EP_LAYOUT_BY_RANK; }

  // Keeps track of split calls. Returns false for a RECEIVE, whose SEND has done the work.
  bool enter(Op op, stretto_ep_phase_t phase);

  // With exact sizing, only the plan's result shows that a buffer of N rows is needed.
  void require_rows(const void* buffer, const char* name) const;

  // The routes of another generation lack the tokens of the ranks that have come back.
  void require_current(const Team& team) const;

  // Sets the byte counters for a call in which this rank sends or receives the rows in `hops`.
  void record_traffic(const Team& team, const TokenList& hops, const RowFormat& format);

  Rank rank;
  std::uint32_t top_k;
  ExpertPlacement placement;
  RecvLayout recv_layout;

  std::uint64_t team_key = 0;  // At the latest plan.
  TokenList outgoing;
  TokenList incoming;
  // After a relayed plan: the outgoing and incoming tokens, listed by first hop.
  TokenList to_relays;
  TokenList as_relay;
  std::size_t token_bound = 0;  // One more than the highest token in the four lists.

  PooledArray<std::int64_t> rows;
  PooledArray<RowGroup> groups;  // One per local expert. BY_RANK uses only their sizes.
  stretto_ep_handle_info_t report{.status = UCC_INPROGRESS};

  std::optional<Op> open_call;  // The split call that still needs its RECEIVE.
  std::uint32_t turns_taken = 0;
  std::uint32_t turns_ended = 0;
};

inline void skip_masked_ranks(Channel& channel, const Handle& handle) {
  if (handle.masks) {
    channel.skip_lost_ranks();
  }
}

// A relay that was masked would lose the tokens that it forwards.
inline bool may_relay(const Handle& handle) { return !handle.masks; }

// A call's position in its handle's queue. A handle's calls execute one at a time, in the order in
// which they were posted, as they would on a stream.
class HandleTurn : NonMovable {
 public:
  explicit HandleTurn(HostRoutes& routes) : routes_(routes), number_(routes.turns_taken++) {}
  ~HandleTurn() { ++routes_.turns_ended; }

  auto comes() const {
    return Until([this] { return routes_.turns_ended == number_; });
  }

 private:
  HostRoutes& routes_;
  std::uint32_t number_;
};

}  // namespace stretto::ep
