#include "proxy/meeting.h"

#include <algorithm>

#include "core/context.h"
#include "core/service.h"

namespace stretto::proxy {
namespace {

// What a rank tells the others before each step.
struct Card {
  ucc_status_t status = UCC_OK;
  MemoryKind kind = MemoryKind::host;
  bool can_be_mapped = false;
  std::uint64_t regions = 0;
  std::uint64_t signals = 0;
  std::uint64_t staging_bytes = 0;
  std::uint64_t socket_name = 0;
  std::uint64_t address_bytes = 0;
};

std::unique_ptr<Courier> open_best_courier(const Context& context) {
  for (const OpenTransport& open : context.transports()) {
    if (std::unique_ptr<Courier> courier = open.context->open_courier()) {
      return courier;
    }
  }
  fail(UCC_ERR_NOT_SUPPORTED,
       "channels need tl/ucp to reach other nodes, or regions that are not from stretto_mem_alloc");
}

// A rank whose part of a step fails still takes part in the exchange that follows.
class Meeting : NonMovable {
 public:
  Meeting(Team& team, const Options& options)
      : team_(team), options_(options), cards_(team.size()) {}

  Steps hold();
  Equipment take_equipment();

 private:
  void attempt(void (Meeting::*step)());
  Steps exchange(ConstBytes mine, Bytes all);
  Steps exchange_cards();
  void prepare();
  void open_network();
  void open_routes();
  void require_equal(std::uint64_t Card::* field, std::string_view name) const;
  bool has_channel(Rank peer) const;
  bool is_neighbour(Rank peer) const;

  Team& team_;
  const Options& options_;
  Card card_;
  std::vector<Card> cards_;
  std::uint32_t round_ = 0;
  std::optional<Error> failure_;
  Equipment equipment_;
  std::optional<Introductions> introductions_;
  std::vector<std::byte> own_address_;
  std::vector<std::byte> addresses_;  // By rank, padded to one length.
};

Steps Meeting::hold() {
  attempt(&Meeting::prepare);
  co_await exchange_cards();
  if (failure_) {
    co_return;
  }
  attempt(&Meeting::open_network);
  co_await exchange_cards();
  if (failure_) {
    co_return;
  }
  Site& site = *equipment_.site;
  std::vector<std::uint64_t> sizes;
  for (const Region& region : site.regions) {
    sizes.push_back(region.bytes.size());
  }
  site.region_sizes.resize(sizes.size() * team_.size());
  co_await exchange(std::as_bytes(std::span(sizes)),
                    std::as_writable_bytes(std::span(site.region_sizes)));
  own_address_.resize(std::ranges::max(cards_, {}, &Card::address_bytes).address_bytes);
  addresses_.resize(own_address_.size() * team_.size());
  co_await exchange(own_address_, addresses_);
  co_await Until([this] { return introductions_->advance(); });
  attempt(&Meeting::open_routes);
  co_await exchange_cards();
}

Equipment Meeting::take_equipment() {
  if (failure_) {
    throw Error(*failure_);
  }
  return std::move(equipment_);
}

void Meeting::attempt(void (Meeting::*step)()) {
  try {
    (this->*step)();
  } catch (...) {
    failure_ = current_error();
    card_.status = failure_->status();
  }
}

Steps Meeting::exchange(ConstBytes mine, Bytes all) {
  if (team_.size() == 1 || mine.empty()) {
    std::ranges::copy(mine, all.begin());
    co_return;
  }
  Channel channel = team_.service_channel("device channels", round_++);
  co_await share(channel, mine, all);
}

Steps Meeting::exchange_cards() {
  co_await exchange(bytes_of(card_), std::as_writable_bytes(std::span(cards_)));
  for (Rank peer = 0; peer < team_.size() && !failure_; ++peer) {
    if (cards_[peer].status != UCC_OK) {
      failure_.emplace(
          cards_[peer].status,
          fmt::format("{} could not open its channels, and logs why", team_.describe(peer)));
    }
  }
}

void Meeting::prepare() {
  equipment_.site = open_site(team_, options_);
  Site& site = *equipment_.site;
  card_ = {.kind = site.device->kind(),
           .can_be_mapped = can_be_mapped(site),
           .regions = options_.regions.size(),
           .signals = options_.signals,
           .staging_bytes = options_.staging_bytes,
           .socket_name = introductions_.emplace(site).socket_name()};
}

void Meeting::require_equal(std::uint64_t Card::* field, std::string_view name) const {
  for (Rank peer = 1; peer < team_.size(); ++peer) {
    require(cards_[peer].*field == cards_[0].*field, "{} is {} on {}, but {} on {}", name,
            cards_[0].*field, team_.describe(0), cards_[peer].*field, team_.describe(peer));
  }
}

bool Meeting::has_channel(Rank peer) const {
  return !options_.other_nodes_only ||
         team_.peer(peer).location.node != team_.peer(team_.rank()).location.node;
}

bool Meeting::is_neighbour(Rank peer) const {
  return peer == team_.rank() ||
         (team_.peer(peer).location.node == team_.peer(team_.rank()).location.node &&
          card_.can_be_mapped && cards_[peer].can_be_mapped && card_.kind == cards_[peer].kind);
}

void Meeting::open_network() {
  require_equal(&Card::regions, "num_regions");
  require_equal(&Card::signals, "num_signals");
  require_equal(&Card::staging_bytes, "staging_bytes");
  bool needs_network = false;
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    if (has_channel(peer) && is_neighbour(peer)) {
      introductions_->add(peer, cards_[peer].socket_name);
    } else if (has_channel(peer)) {
      needs_network = true;
    }
  }
  if (!needs_network) {
    return;
  }
  Site& site = *equipment_.site;
  const std::size_t bytes = round_up(options_.staging_bytes, 128 * kib);
  site.staging = Mapping(Descriptor::anonymous_file("stretto-staging", bytes), 0, bytes);
  site.device->pin(site.staging.bytes());
  std::unique_ptr<Courier> courier = open_best_courier(team_.context());
  own_address_ = courier->address();
  card_.address_bytes = own_address_.size();
  equipment_.network = std::make_unique<NetworkRoute>(site, std::move(courier));
}

void Meeting::open_routes() {
  if (!options_.other_nodes_only) {
    equipment_.node =
        std::make_unique<NodeRoute>(*equipment_.site, introductions_->take_neighbours());
  }
  equipment_.route_to.resize(team_.size());
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    if (!has_channel(peer)) {
      continue;
    }
    team_.context().log().debug("the channel to rank {} uses {}", peer,
                                is_neighbour(peer) ? "direct copies" : "the network");
    if (is_neighbour(peer)) {
      equipment_.route_to[peer] = equipment_.node.get();
    } else {
      equipment_.route_to[peer] = equipment_.network.get();
      equipment_.network->connect(
          peer,
          std::span(addresses_).subspan(peer * own_address_.size(), cards_[peer].address_bytes));
    }
  }
}

}  // namespace

Equipment meet(Team& team, const Options& options) {
  team.check();
  Meeting meeting(team, options);
  try {
    team.context().run_to_end(meeting.hold(), "opening device channels");
  } catch (const Error& error) {
    team.fail(error);  // Ranks may now differ in what they think of the outcome.
    throw;
  }
  return meeting.take_equipment();
}

}  // namespace stretto::proxy
