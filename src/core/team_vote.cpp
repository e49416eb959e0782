// How the ranks of a team come to use the same transports and the same rules.
#include <algorithm>

#include "base/hash.h"
#include "core/context.h"
#include "core/faults/watchdog.h"
#include "core/selector.h"
#include "core/service.h"
#include "core/staging/staging_selector.h"
#include "core/team.h"

namespace stretto {
namespace {

// A wire with no peers.
// Lets set-up code be the same for a team of one, which never sends.
class NoWire : public Wire {
  void send(Transfer& transfer) override { cancel(transfer); }
  void receive(Transfer& transfer) override { cancel(transfer); }
  void cancel(Transfer& transfer) noexcept override {
    transfer.fail(Error(UCC_ERR_NO_RESOURCE, "this team has no transport for messages"));
  }
  void poll() override {}
};

}  // namespace

const Config& Team::config() const { return context_.selector().config_for(shape_); }

Wire& Team::wire() const {
  static auto* const none = new NoWire;
  return wire_ != nullptr ? *wire_ : *none;
}

// All members hold the same addresses, so they find the same transports with no message.
void Team::find_common_transports() {
  for (const TransportInstance& open : context_.transports()) {
    const std::string_view name = open.transport->name();
    if (open.transport->serves(shape_) &&
        std::all_of(members_.begin(), members_.end(),
                    [&](const Peer* peer) { return peer->address(name); })) {
      transports_.push_back({.open = &open});
      wire_ = wire_ != nullptr ? wire_ : open.context->wire();
    }
  }
  if (wire_ == nullptr && size() > 1) {
    stretto::fail(
        UCC_ERR_NO_RESOURCE,
        "no transport carries messages among all {} ranks, which are on {} node(s). Check "
        "UCC_TLS, and that `ucc_info -v` lists one for the network",
        size(), shape_.nodes);
  }
}

Steps Team::form(std::uint64_t key) {
  key_ = key;
  ordered_domain_key_ = mix(key, std::uint64_t{0});
  if (!is_subteam()) {
    has_slow_start_ = compares_arguments_ = size() > 1 && context_.compares_arguments();
    context_.watchdog().note_key(*this);
  }
  std::erase_if(transports_, [this](const Member& member) { return !all_accept(*member.open); });
  for (Member& member : transports_) {
    member.team = member.open->context->join(*this);
  }
  bool needs_vote = false;
  for (Member& member : transports_) {
    if (member.team->needs_preparing()) {
      needs_vote = needs_vote || member.team->preparing_can_fail();
      co_await prepare(member);
    }
  }
  if (needs_vote) {
    co_await vote_on_prepared();
  }
  build_score_table();
  if (!context_.memory_components().empty()) {
    staging_selector_ = std::make_shared<StagingSelector>(*this);
  }
}

// The first vote needs no message, since each member's own vote came with its address. What UCC_TLS
// excludes may still serve the sub-teams of a transport that it allows.
bool Team::all_accept(const TransportInstance& open) const {
  bool all_allow = true;
  for (Rank rank = 0; rank < size(); ++rank) {
    const TransportVote vote = vote_of(peer(rank), open.transport->name()).value();
    if (vote.rules_hash != open.vote.rules_hash) {
      stretto::fail(UCC_ERR_INVALID_PARAM,
                    "{} and {} differ in a TUNE rule or another team-wide setting of tl/{}. "
                    "Compare `ucc_info -ca` on both",
                    describe(rank_), describe(rank), open.transport->name());
    }
    all_allow = all_allow && vote.takes_calls != 0;
  }
  return all_allow || is_subteam();
}

Steps Team::prepare(Member& member) {
  try {
    co_await member.team->prepare();
  } catch (...) {
    if (!member.team->preparing_can_fail()) {
      throw;
    }
    member.open->log.warn("not used by a team of {} ranks: {}", size(), current_error().what());
    member.team.reset();
  }
}

Steps Team::vote_on_prepared() {
  std::uint64_t in_favour = 0;
  for (std::size_t place = 0; place < transports_.size(); ++place) {
    in_favour |= std::uint64_t{transports_[place].team != nullptr} << place;
  }
  Channel channel = service_channel("vote");
  co_await agree(channel, in_favour,
                 [](std::uint64_t& mine, std::uint64_t theirs) { mine &= theirs; });
  for (std::size_t place = 0; place < transports_.size(); ++place) {
    if ((in_favour >> place & 1) == 0) {
      transports_[place].team.reset();
    }
  }
  std::erase_if(transports_, [](const Member& member) { return member.team == nullptr; });
}

void Team::build_score_table() {
  if (transports_.empty()) {
    stretto::fail(UCC_ERR_NO_RESOURCE, "no transport that UCC_TLS allows serves all {} ranks",
                  size());
  }
  std::vector<const Transport*> agreed;
  agreed.reserve(transports_.size());
  for (const Member& member : transports_) {
    agreed.push_back(member.open->transport);
  }
  scores_ = &context_.selector().table_for(agreed, shape_);
  if (rank_ == 0 && context_.log().shows(LogLevel::info)) {
    context_.log().info("team {:04x} has {} ranks on {} node(s):{}", key_ & 0xffff, size(),
                        shape_.nodes, scores_->describe());
  }
}

}  // namespace stretto
