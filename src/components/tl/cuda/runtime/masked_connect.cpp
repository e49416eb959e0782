#include "components/tl/cuda/runtime/masked_connect.h"

#include <algorithm>

#include "base/clock.h"
#include "component/context.h"
#include "component/service.h"

namespace stretto::gpu {

// No rank exports its signal pad before all have voted, and so have made their own.
Steps MaskedConnect::run(bool& is_connected) {
  Link worst = comm_ != nullptr ? Link::same_gpu : Link::none;
  co_await vote(worst);
  if (worst != Link::none) {
    co_await share_workspaces();
    leave_out_masked();
    worst = Link::none;
    if (shares_workspace_with_all()) {
      co_await share_slabs();
      worst = comm_->worst_link_with_masked();
    }
    co_await vote(worst);
    leave_out_masked();
    comm_->agree_on_worst_link(worst);
  }
  is_connected = worst != Link::none;
}

Steps MaskedConnect::vote(Link& link) {
  start_wait();
  const Link own = link;
  std::vector<Link> links(team_.size(), own);
  Channel channel = team_.service_channel("cuda masked vote", waits_);
  Steps sharing = share_with_unmasked(
      team_, channel, bytes_of(own), std::as_writable_bytes(std::span(links)),
      [this] { return is_late(); }, late_to_connect());
  co_await sharing;
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    if (generation_ != nullptr && links[peer] == Link::none) {
      team_.lose(peer, "it cannot share its GPU");
    }
    link = team_.has_lost(peer) ? link : std::max(link, links[peer]);
  }
  team_.check(/*may_lack_ranks=*/true);
}

Steps MaskedConnect::share_workspaces() {
  comm_->arenas().export_to_all(WorkspacePart::signal_pad);
  comm_->arenas().require_window();
  start_wait();
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    co_await Until([this, peer] {
      team_.check(/*may_lack_ranks=*/true);
      return shares_workspace_with(peer).has_value() || team_.has_lost(peer) || is_late();
    });
    if (const std::optional<bool> shares = shares_workspace_with(peer); !shares) {
      team_.lose(peer, late_to_connect());
    } else if (generation_ != nullptr && !*shares && !team_.has_lost(peer)) {
      mask_one_of_pair(peer);
    }
  }
  team_.check(/*may_lack_ranks=*/true);
}

// Calls can do without this wait: until a slab is mapped, its rows go through the window.
Steps MaskedConnect::share_slabs() {
  start_wait();
  co_await Until([this] {
    team_.check(/*may_lack_ranks=*/true);
    comm_->slabs().sync_with_heap();
    return comm_->slabs().all_replied() || is_late();
  });
  check(cudaStreamSynchronize(comm_->device().side_stream()), "advertising GPU memory");
}

std::optional<bool> MaskedConnect::shares_workspace_with(Rank peer) const {
  const std::optional<bool> shares = comm_->link_trials().works(peer);
  return shares == true ? comm_->arenas().shares_with(WorkspacePart::window, peer) : shares;
}

bool MaskedConnect::shares_workspace_with_all() const {
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    if (!team_.has_lost(peer) && shares_workspace_with(peer) != true) {
      return false;
    }
  }
  return true;
}

// Both ranks make the same choice, which spares one that was serving.
void MaskedConnect::mask_one_of_pair(Rank peer) {
  const auto order = [this](Rank rank) { return std::pair(generation_->admitted[rank], rank); };
  team_.lose(order(peer) > order(team_.rank()) ? peer : team_.rank(),
             fmt::format("ranks {} and {} cannot map each other's GPU memory", team_.rank(), peer));
}

void MaskedConnect::leave_out_masked() {
  for (const Rank rank : team_.lost_ranks()) {
    comm_->leave_out(rank);
  }
}

std::string_view MaskedConnect::late_to_connect() const {
  return generation_ != nullptr ? "it did not connect its GPU in time when the team took ranks back"
                                : "it did not connect its GPU within UCC_TL_CUDA_WAIT_TIMEOUT";
}

void MaskedConnect::start_wait() {
  ++waits_;
  deadline_.reset();
  if (generation_ != nullptr) {
    deadline_ = now() + generation_->next_wait_seconds();
  }
}

// Each wait is longer than the one before, in which a healthy peer may be waiting for a late one.
bool MaskedConnect::is_late() {
  if (!is_awaited_) {
    return false;
  }
  deadline_ = deadline_.value_or(now() + waits_ * wait_seconds_);
  return now() > *deadline_;
}

}  // namespace stretto::gpu
