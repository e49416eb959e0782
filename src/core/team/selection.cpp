#include "core/team/selection.h"

#include <algorithm>

#include "component/service.h"
#include "component/team.h"
#include "core/context.h"
#include "core/selector.h"

namespace stretto {

Selection::Selection(Team& team) : team_(team) {
  for (const TransportInstance& instance : core_of(team.context()).transports()) {
    bool is_common = instance.transport->serves(team.shape());
    for (Rank rank = 0; is_common && rank < team.size(); ++rank) {
      is_common = team.peer(rank).address(instance.transport->name()).has_value();
    }
    if (is_common) {
      members_.push_back({.instance = &instance});
      wire_ = wire_ != nullptr ? wire_ : instance.context->wire();
    }
  }
  if (wire_ == nullptr && team.size() > 1) {
    fail(UCC_ERR_NO_RESOURCE,
         "no transport carries messages among all {} ranks, which are on {} node(s). Check "
         "UCC_TLS, and that `ucc_info -v` lists one for the network",
         team.size(), team.shape().nodes);
  }
}

Steps Selection::form() {
  std::erase_if(members_, [this](const Member& member) { return !all_accept(*member.instance); });
  for (Member& member : members_) {
    member.team = member.instance->context->join(team_);
  }
  std::erase_if(members_, [](const Member& member) { return member.team == nullptr; });
  bool needs_vote = false;
  for (Member& member : members_) {
    if (member.team->needs_preparing()) {
      needs_vote = needs_vote || member.team->preparing_can_fail();
      co_await prepare(member);
    }
  }
  if (needs_vote) {
    co_await vote_on_prepared();
  }
  build_score_table();
}

// Each member's terms came with its address. What UCC_TLS excludes may still serve the sub-teams of
// a transport that it allows.
bool Selection::all_accept(const TransportInstance& instance) const {
  bool all_allow = true;
  for (Rank rank = 0; rank < team_.size(); ++rank) {
    const TransportTerms terms = terms_of(team_.peer(rank), instance.transport->name()).value();
    if (terms.rules_hash != instance.terms.rules_hash) {
      fail(UCC_ERR_INVALID_PARAM,
           "{} and {} differ in a TUNE rule or another team-wide setting of tl/{}. "
           "Compare `ucc_info -ca` on both",
           team_.describe(team_.rank()), team_.describe(rank), instance.transport->name());
    }
    all_allow = all_allow && terms.takes_calls != 0;
  }
  return all_allow || team_.is_subteam();
}

Steps Selection::prepare(Member& member) {
  try {
    co_await member.team->prepare();
  } catch (...) {
    if (!member.team->preparing_can_fail()) {
      throw;
    }
    member.instance->log.warn("not used by a team of {} ranks: {}", team_.size(),
                              current_error().what());
    member.team.reset();
  }
}

Steps Selection::vote_on_prepared() {
  std::uint64_t in_favour = 0;
  for (std::size_t place = 0; place < members_.size(); ++place) {
    in_favour |= std::uint64_t{members_[place].team != nullptr} << place;
  }
  Channel channel = team_.service_channel("vote");
  co_await agree(channel, in_favour,
                 [](std::uint64_t& mine, std::uint64_t theirs) { mine &= theirs; });
  for (std::size_t place = 0; place < members_.size(); ++place) {
    if ((in_favour >> place & 1) == 0) {
      members_[place].team.reset();
    }
  }
  std::erase_if(members_, [](const Member& member) { return member.team == nullptr; });
}

void Selection::build_score_table() {
  if (members_.empty()) {
    fail(UCC_ERR_NO_RESOURCE, "no transport that UCC_TLS allows serves all {} ranks", team_.size());
  }
  std::vector<const Transport*> agreed;
  agreed.reserve(members_.size());
  for (const Member& member : members_) {
    agreed.push_back(member.instance->transport);
  }
  CoreContext& context = core_of(team_.context());
  scores_ = &context.selector().table_for(agreed, team_.shape());
  if (team_.rank() == 0 && context.log().shows(LogLevel::info)) {
    context.log().info("team {:04x} has {} ranks on {} node(s):{}", team_.key() & 0xffff,
                       team_.size(), team_.shape().nodes, scores_->describe());
  }
}

const Candidate* Selection::choose_one_sided(MemoryKind memory) const {
  const Candidate* choice = scores_->one_sided(memory);
  if (choice == nullptr) {
    Selector& selector = core_of(team_.context()).selector();
    if (const Transport* absent = selector.find_one_sided_rule(team_.shape(), memory)) {
      fail(UCC_ERR_NOT_SUPPORTED,
           "a TUNE rule of tl/{0} makes this alltoallv one-sided, but the team does not "
           "use tl/{0}. Allow it in UCC_TLS, or move the rule to a transport that is used",
           absent->name());
    }
  }
  return choice;
}

}  // namespace stretto
