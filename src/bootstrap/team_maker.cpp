#include "bootstrap/team_maker.h"

#include <algorithm>

#include "base/hash.h"
#include "component/service.h"

namespace stretto {

TeamMaker::~TeamMaker() {
  const Context::Entered entered(context_);
  context_.scheduler().cancel(creation_);
  creation_.steps = {};
  without_id_.reset();
  team_.reset();
}

void TeamMaker::start(const ucc_oob_coll_t& oob, std::uint64_t matching) {
  oob_rank_ = oob.oob_ep;
  exchange_ = bootstrap_.exchange(oob, address_table_, matching);
}

void TeamMaker::start(std::shared_ptr<const AddressTable> address_table,
                      std::span<const std::uint64_t> places, TeamKeys::Terms terms) {
  std::vector<const Peer*> members;
  members.reserve(places.size());
  std::vector<bool> taken(address_table->peers.size());
  std::optional<Rank> own_rank;
  for (const std::uint64_t place : places) {
    require(place < taken.size(), "team rank {} maps to {}, and the context has {} ranks",
            members.size(), place, taken.size());
    require(!taken[place], "the team holds context rank {} twice", place);
    taken[place] = true;
    if (address_table->peers[place].id == context_.self().id) {
      own_rank = members.size();
    }
    members.push_back(&address_table->peers[place]);
  }
  require(own_rank.has_value(), "the caller is not a member of the team");

  const Context::Entered entered(context_);
  team_ =
      std::make_shared<CoreTeam>(context_, std::move(address_table), std::move(members), *own_rank);
  if (terms.caller_id == TeamKeys::no_id && context_.thread_safe() && team_->size() > 1) {
    without_id_.emplace(bootstrap_.team_keys, *team_);
  }
  launch(form_by_id(terms));
}

void TeamMaker::start(TeamMaker& parent, std::uint64_t label, bool included) {
  const Context::Entered entered(context_);
  launch(form_from(parent.team_, parent.children_++, label, included));
}

// The key is random, so that nothing sent under it can be taken for the team's.
void TeamMaker::start(const UniqueId& id, Rank rank, const std::optional<Store>& store) {
  const std::vector<Location> locations = Rendezvous::locate(id, rank, context_, store);
  {
    const Context::Entered entered(context_);
    address_table_ = bootstrap_.among_placeholders(rank, locations);
    launch(form_after_exchange(rank));
  }
  if (usable_ == nullptr) {
    fail(UCC_ERR_NO_RESOURCE, "this process cannot form the team, and has logged why");
  }
  rendezvous_.emplace(*team_, bootstrap_, store, id);
  const Context::Entered entered(context_);
  enable_masking();
  for (Rank other = 0; other < id.size; ++other) {
    if (other != rank) {
      team_->lose(other, "this process has yet to rejoin the team");
    }
  }
  context_.fault_monitor().broadcast_faults();
}

void TeamMaker::enable_masking() {
  if (!rendezvous_ && Rendezvous::shares_memory(*team_)) {
    rendezvous_.emplace(*team_, bootstrap_, std::nullopt);
  }
  team_->failure_state().outlives_losses = true;
  // Kernels wait while the program is outside the library, and someone must notice a death.
  context_.start_progress_thread();
}

void TeamMaker::set_store(const Store& store) {
  require(team_->outlives_losses(), "the team needs stretto_ep_enable_masking first");
  if (Rendezvous::shares_memory(*team_)) {
    return;
  }
  require(!rendezvous_, "the team has a store already");
  if (team_->size() > RankBits().size()) {
    fail(UCC_ERR_NOT_SUPPORTED, "ranks can rejoin a team of at most {}, and this one has {}",
         RankBits().size(), team_->size());
  }
  rendezvous_.emplace(*team_, bootstrap_, store);
}

Rendezvous& TeamMaker::rendezvous() {
  require(team_->outlives_losses(), "the team needs stretto_ep_enable_masking first");
  if (!rendezvous_) {
    fail(UCC_ERR_NOT_SUPPORTED,
         "a team of {} ranks on {} node(s) needs a store to take ranks back: see "
         "stretto_ep_set_store",
         team_->size(), team_->shape().nodes);
  }
  return *rendezvous_;
}

Steps TeamMaker::unless_failed(Steps forming) {
  try {
    co_await Until([&] {
      const bool ended = forming.advance();
      if (!ended && team_ && team_->is_troubled()) {
        team_->check();
      }
      return ended;
    });
  } catch (...) {
    if (team_) {
      team_->fail(current_error());
    }
    throw;
  }
}

void TeamMaker::launch(Steps steps) {
  creation_.steps = unless_failed(std::move(steps));
  context_.scheduler().start(creation_);
}

ucc_status_t TeamMaker::test() {
  if (oob_rank_) {
    try {
      if (!exchange_.advance()) {
        return UCC_INPROGRESS;
      }
    } catch (...) {
      oob_rank_.reset();
      creation_.status = current_error().status();
      throw;
    }
    const Context::Entered entered(context_);
    launch(form_after_exchange(*std::exchange(oob_rank_, std::nullopt)));
  }
  context_.scheduler().progress();
  const Context::Entered entered(context_);
  if (creation_.status == UCC_ERR_TIMED_OUT && team_) {
    team_->fail({UCC_ERR_TIMED_OUT,
                 fmt::format("its creation timed out on {}", team_->describe(team_->rank()))});
  }
  if (without_id_ && creation_.status != UCC_INPROGRESS) {
    if (creation_.status == UCC_OK && without_id_->has_race()) {
      fail_for_race();
    }
    without_id_.reset();
  }
  if (creation_.status < 0) {
    context_.fault_monitor().broadcast_faults();
  }
  return creation_.status;
}

// Only once the team has formed, so that it uses up its key and the other ranks are told under it.
void TeamMaker::fail_for_race() {
  const Error error(UCC_ERR_INVALID_PARAM,
                    fmt::format("two threads of {} made teams of the same ranks at once, and "
                                "nothing tells them apart. Give each team an id",
                                team_->describe(team_->rank())));
  context_.log().error("team creation failed: {}", error.what());
  team_->fail(error);
  usable_ = nullptr;
  creation_.status = error.status();
}

void TeamMaker::close() {
  context_.scheduler().cancel(creation_);
  if (usable_ != nullptr) {
    std::exchange(usable_, nullptr)->close();
  }
}

Steps TeamMaker::form_after_exchange(Rank rank) {
  std::vector<const Peer*> members;
  members.reserve(address_table_->peers.size());
  for (const Peer& peer : address_table_->peers) {
    members.push_back(&peer);
  }
  team_ = std::make_shared<CoreTeam>(context_, address_table_, std::move(members), rank);
  co_await form(address_table_->key);
}

Steps TeamMaker::form_by_id(TeamKeys::Terms terms) {
  std::uint64_t key = 0;
  co_await bootstrap_.team_keys.find_key(*team_, terms, key);
  const Error* failure = team_->failure();
  co_await team_->form(key);  // Even then: the other ranks are told under the key.
  if (failure != nullptr) {
    throw Error(*failure);
  }
  usable_ = team_.get();
}

Steps TeamMaker::form_from(std::shared_ptr<CoreTeam> parent, std::uint32_t round,
                           std::uint64_t label, bool included) {
  struct Entry {
    std::uint64_t label;
    Rank parent_rank;
    std::uint32_t included;
    auto operator<=>(const Entry&) const = default;
  };
  const Entry mine{label, parent->rank(), included};
  std::vector<Entry> entries(parent->size());
  const std::uint64_t key = mix(mix(parent->key(), "child"), round);
  {
    Channel channel = parent->service_channel("split", round);
    co_await share(channel, bytes_of(mine), std::as_writable_bytes(std::span(entries)));
  }
  if (!included) {
    co_return;
  }
  std::erase_if(entries, [](const Entry& entry) { return entry.included == 0; });
  std::sort(entries.begin(), entries.end());
  std::vector<const Peer*> members;
  for (const Entry& entry : entries) {
    members.push_back(&parent->peer(entry.parent_rank));
    labels_.push_back(entry.label);
  }
  const auto rank =
      static_cast<Rank>(std::find(entries.begin(), entries.end(), mine) - entries.begin());
  team_ = std::make_shared<CoreTeam>(context_, parent->address_table(), std::move(members), rank);
  co_await form(key);
}

Steps TeamMaker::form(std::uint64_t key) {
  co_await team_->form(key);
  usable_ = team_.get();
}

}  // namespace stretto
