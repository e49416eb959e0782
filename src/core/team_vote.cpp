// How the ranks of a team come to use the same transports and the same rules.
#include <algorithm>

#include "base/hash.h"
#include "core/context.h"
#include "core/selector.h"
#include "core/service.h"
#include "core/team.h"

namespace stretto {
namespace {

// Lets set-up code be the same for a team of one, which never sends.
class NoWire : public Wire {
  void send(Transfer& transfer) override { cancel(transfer); }
  void receive(Transfer& transfer) override { cancel(transfer); }
  void cancel(Transfer& transfer) noexcept override {
    transfer.fail(Error(UCC_ERR_NO_RESOURCE, "this team has no transport for messages"));
  }
  void poll() override {}
};

struct Ballot {
  struct Rules {
    std::uint64_t hash;
    std::uint64_t rank;  // One that has them.
    auto operator<=>(const Rules&) const = default;
  };

  static void merge(Ballot& mine, const Ballot& theirs) {
    mine.in_favour &= theirs.in_favour;
    mine.lowest = std::min(mine.lowest, theirs.lowest);
    mine.highest = std::max(mine.highest, theirs.highest);
  }

  std::uint64_t in_favour = 0;  // A bit per transport.
  Rules lowest{};
  Rules highest{};
};

}  // namespace

Wire& Team::wire() const {
  static auto* const none = new NoWire;
  return wire_ != nullptr ? *wire_ : *none;
}

// All members hold the same addresses, so they find the same transports with no message.
void Team::find_common_transports() {
  for (const OpenTransport& open : context_.transports()) {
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
  join_transports();
  co_await vote(0);
  if (std::any_of(transports_.begin(), transports_.end(),
                  [](const Member& member) { return member.team->needs_preparing(); })) {
    co_await prepare_transports();
    co_await vote(1);
  }
  build_score_table();
}

// What UCC_TLS excludes may still serve the sub-teams of a transport that it allows.
void Team::join_transports() {
  for (Member& member : transports_) {
    try {
      if (member.open->takes_calls || root_ != this) {
        member.team = member.open->context->join(*this);
      }
    } catch (...) {
      drop(member, current_error());
    }
  }
}

Steps Team::prepare_transports() {
  for (Member& member : transports_) {
    try {
      if (member.team->needs_preparing()) {
        co_await member.team->prepare();
      }
    } catch (...) {
      drop(member, current_error());
    }
  }
}

void Team::drop(Member& member, const Error& cause) const {
  member.open->log.warn("not used by a team of {} ranks: {}", size(), cause.what());
  member.team.reset();
}

Steps Team::vote(std::uint32_t round) {
  Ballot ballot;
  std::uint64_t rules_hash = 0;
  for (std::size_t place = 0; place < transports_.size(); ++place) {
    ballot.in_favour |= std::uint64_t{transports_[place].team != nullptr} << place;
    rules_hash = mix(rules_hash, transports_[place].open->rules_hash);
  }
  ballot.lowest = ballot.highest = {rules_hash, rank_};
  Channel channel = service_channel("vote", round);
  co_await agree(channel, ballot, Ballot::merge);

  if (ballot.lowest.hash != ballot.highest.hash) {
    stretto::fail(UCC_ERR_INVALID_PARAM,
                  "{} and {} differ in a TUNE rule or another team-wide setting. Compare `ucc_info "
                  "-ca` on both",
                  describe(ballot.lowest.rank), describe(ballot.highest.rank));
  }
  for (std::size_t place = transports_.size(); place-- > 0;) {
    if ((ballot.in_favour >> place & 1) == 0) {
      transports_.erase(transports_.begin() + static_cast<std::ptrdiff_t>(place));
    }
  }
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
