// The state that a plan leaves for dispatch and combine, and the form in which their calls reach a
// transport. The C layer has checked every argument that can be checked without other ranks.
#pragma once

#include <stretto/ep.h>

#include <memory>

#include "component/call.h"
#include "ep/rows.h"

namespace stretto {
class Team;
}

namespace stretto::ep {

// The base of a transport's result of a plan, which tells where each token goes. It is made with
// the plan's task, or during its first run.
class Routes {
 public:
  virtual ~Routes() = default;

  // Fills in the outputs of `info`, which start as zero.
  virtual void describe(stretto_ep_handle_info_t& info) const = 0;
};

}  // namespace stretto::ep

// The object behind a stretto_ep_handle_h: a plan's arguments, and its result.
struct stretto_ep_handle : stretto::Pooled {
  stretto_ep_handle(ucc_team_h owner, stretto::Team& team, const stretto_ep_plan_args_t& plan)
      : owner(owner), team(team), plan(plan) {}
  ~stretto_ep_handle() { mark_ = 0; }

  // False for a destroyed handle whose memory has not been reused.
  bool is_live() const { return mark_ == live_mark; }

  ucc_team_h owner;  // The caller's handle of `team`, which tells whether the team still exists.
  stretto::Team& team;
  stretto_ep_plan_args_t plan;  // With expert_alignment at least 1.
  bool masks = false;           // The handle's calls proceed without the team's lost ranks.
  const stretto::TransportTeam* transport = nullptr;
  std::unique_ptr<stretto::ep::Routes> routes;
  std::size_t live_calls = 0;
  std::uint64_t queried_rows = 0;  // N, as the caller last queried it.

 private:
  static constexpr std::uint32_t live_mark = 0x6c646e48;

  volatile std::uint32_t mark_ = live_mark;  // A plain store would be dropped from the destructor.
};

namespace stretto::ep {

using Handle = stretto_ep_handle;

// Call::details for Op::count.
struct CountCall : CallDetails {
  stretto_ep_count_args_t args{};
};

// Call::details for Op::plan, and the base of DispatchCall and CombineCall.
struct HandleCall : CallDetails, NonMovable {
  explicit HandleCall(Handle& handle) : handle(handle) { ++handle.live_calls; }
  ~HandleCall() override { --handle.live_calls; }

  Handle& handle;
};

// Call::details for Op::dispatch. Zero strides of scales have been replaced by the row-major ones.
// With exact sizing, the buffers of N rows may be null although rows arrive: the transport must
// then fail the call.
struct DispatchCall : HandleCall {
  using HandleCall::HandleCall;
  stretto_ep_dispatch_args_t args{};
  RowFormat format;
  SlabGaps scale_gaps{};
};

// Call::details for Op::combine.
struct CombineCall : HandleCall {
  using HandleCall::HandleCall;
  stretto_ep_combine_args_t args{};
  RowFormat format;
};

template <class Details>
const Details& details_of(const Call& call) {
  return static_cast<const Details&>(*call.details);
}

}  // namespace stretto::ep
