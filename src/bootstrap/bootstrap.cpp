#include "bootstrap/bootstrap.h"

#include <sched.h>

#include <algorithm>
#include <unordered_set>

#include "base/clock.h"
#include "base/hash.h"
#include "base/process.h"
#include "component/build_id.h"
#include "core/address.h"
#include "core/context.h"
#include "memory/copy.h"

namespace stretto {
namespace {

// What ranks exchange before their addresses.
struct Handshake {
  std::uint64_t build = hash_of(std::string_view(STRETTO_BUILD_ID));
  std::uint64_t key = random_id();
  std::uint64_t address_bytes = 0;  // Zero from a rank that declines.
  std::uint64_t matching = 0;
};

void check_oob(ucc_status_t status, std::string_view function) {
  if (status < 0) {
    fail(status, "the OOB's {} failed: {}", function, ucc_status_string(status));
  }
}

// An OOB cannot be told to stop, so the buffer of an exchange that timed out is never freed.
void abandon(std::vector<std::byte> buffer) {
  static std::mutex mutex;
  static auto& abandoned = *new std::vector<std::vector<std::byte>>;
  const std::lock_guard held(mutex);
  abandoned.push_back(std::move(buffer));
}

// Both parts of the buffer are in use until the request is freed: Open MPI copies inside req_test.
Steps allgather(const ucc_oob_coll_t& oob, double timeout, ConstBytes mine, void* all) {
  std::vector<std::byte> buffer(mine.size() * (1 + oob.n_oob_eps));
  copy(buffer, mine);
  const Bytes gathered = Bytes(buffer).subspan(mine.size());
  void* request = nullptr;
  check_oob(oob.allgather(buffer.data(), gathered.data(), mine.size(), oob.coll_info, &request),
            "allgather");
  ucc_status_t status = UCC_INPROGRESS;
  const double deadline = now() + timeout;
  co_await Until(
      [&] { return (status = oob.req_test(request)) != UCC_INPROGRESS || now() > deadline; });
  if (status == UCC_INPROGRESS) {
    abandon(std::move(buffer));
    fail(UCC_ERR_TIMED_OUT,
         "some rank did not take part in an OOB exchange within UCC_SETUP_TIMEOUT");
  }
  oob.req_free(request);
  check_oob(status, "req_test");
  copy({static_cast<std::byte*>(all), gathered.size()}, gathered);
}

// Processes bound alike on one machine share those cores, whichever nodes they stand for.
void count_neighbours(std::vector<Peer>& peers) {
  const auto machine_of = [](const Peer& peer) {
    return hash_of(std::string_view(peer.location.host.data()));
  };
  const auto cores_of = [&](const Peer& peer) {
    return hash_of(machine_of(peer), peer.location.first_cpu, peer.location.cpu_count);
  };
  std::unordered_map<std::uint64_t, Rank> ranks;
  std::unordered_map<std::uint64_t, std::unordered_set<std::int32_t>> processes;
  for (const Peer& peer : peers) {
    ++ranks[machine_of(peer)];
    processes[cores_of(peer)].insert(peer.location.pid);
  }
  for (Peer& peer : peers) {
    peer.ranks_on_machine = ranks[machine_of(peer)];
    peer.oversubscribed = processes[cores_of(peer)].size() > peer.location.cpu_count;
  }
}

}  // namespace

Bootstrap::Bootstrap(CoreContext& context)
    : team_keys(context),
      context_(context),
      own_address_(begin_address(context.self())),
      index_of_id_{{context.self().id, 0}} {
  for (const TransportInstance& open : context.transports()) {
    append_section(own_address_, open.transport->name(), open.terms, open.context->address());
  }
  if (!context.memory_components().empty()) {
    append_section(own_address_, staging_section, {}, {});
  }
}

// The frame will be released into the context's pool, which would only grow if it came from
// elsewhere.
Steps Bootstrap::exchange(ucc_oob_coll_t oob, std::shared_ptr<const AddressTable>& result,
                          std::uint64_t matching) {
  const Context::Entered entered(context_);
  return exchange_addresses(oob, result, matching);
}

Steps Bootstrap::exchange_addresses(ucc_oob_coll_t oob, std::shared_ptr<const AddressTable>& result,
                                    std::uint64_t matching) {
  const double timeout = context_.setup_timeout();
  Handshake handshake{.address_bytes = own_address_.size(), .matching = matching};
  std::vector<Handshake> handshakes(oob.n_oob_eps, handshake);
  co_await allgather(oob, timeout, bytes_of(handshake), handshakes.data());
  std::size_t longest = 0;
  for (std::size_t rank = 0; rank < handshakes.size(); ++rank) {
    require(handshakes[rank].build == handshake.build,
            "rank {} runs another build of the library than rank {}", rank, oob.oob_ep);
    if (handshakes[rank].address_bytes == 0) {
      fail(UCC_ERR_NO_RESOURCE, "rank {} could not create its context, and has logged why", rank);
    }
    require(handshakes[rank].matching == matching, "rank {} and rank {} {}", rank, oob.oob_ep,
            TeamKeys::orderings_differ);
    longest = std::max(longest, handshakes[rank].address_bytes);
  }

  auto address_table = std::make_shared<AddressTable>();
  address_table->key = handshakes[0].key;
  address_table->storage.resize(longest * oob.n_oob_eps);
  std::vector<std::byte> padded = own_address_;
  padded.resize(longest);
  co_await allgather(oob, timeout, padded, address_table->storage.data());
  index_peers(*address_table, oob.n_oob_eps);

  std::uint64_t withdrawn = connect_transports(address_table);
  std::vector<std::uint64_t> withdrawals(oob.n_oob_eps);
  co_await allgather(oob, timeout, bytes_of(withdrawn), withdrawals.data());
  for (std::size_t rank = 0; rank < withdrawals.size(); ++rank) {
    withdraw_sections(address_table->peers[rank], withdrawals[rank]);
  }
  result = std::move(address_table);
}

void Bootstrap::decline(const ucc_oob_coll_t& oob) noexcept {
  constexpr double seconds_of_patience = 10;
  try {
    Handshake handshake;
    std::vector<Handshake> handshakes(oob.n_oob_eps, handshake);
    for (Steps exchange =
             allgather(oob, seconds_of_patience, bytes_of(handshake), handshakes.data());
         !exchange.advance();) {
      sched_yield();
    }
  } catch (...) {
    Logger().info("the other ranks were not told: {}", current_error().what());
  }
}

std::shared_ptr<const AddressTable> Bootstrap::alone() {
  auto address_table =
      std::make_shared<AddressTable>(AddressTable{.key = random_id(), .storage = own_address_});
  index_peers(*address_table, 1);
  connect_transports(address_table);
  return address_table;
}

// A placeholder has this context's transports, so that the team uses them all.
std::shared_ptr<const AddressTable> Bootstrap::among_placeholders(
    Rank rank, std::span<const Location> locations) {
  auto address_table =
      std::make_shared<AddressTable>(AddressTable{.key = random_id(), .storage = own_address_});
  address_table->peers.assign(locations.size(), read_address(address_table->storage));
  for (Rank other = 0; other < locations.size(); ++other) {
    if (other != rank) {
      Peer& peer = address_table->peers[other];
      peer.id = random_id();
      peer.location = locations[other];
      peer.location.pid = 0;
      peer.location.node = peer.location.node == locations[rank].node
                               ? context_.self().location.node
                               : hash_of(peer.location.node, address_table->key);
    }
  }
  context_.fault_monitor().add_peers(address_table);
  return address_table;
}

std::shared_ptr<const AddressTable> Bootstrap::add_peers(
    std::span<const std::vector<std::byte>> addresses) {
  const std::size_t longest =
      std::ranges::max_element(addresses, {}, &std::vector<std::byte>::size)->size();
  auto address_table = std::make_shared<AddressTable>();
  for (const std::vector<std::byte>& address : addresses) {
    std::vector<std::byte>& storage = address_table->storage;
    storage.insert(storage.end(), address.begin(), address.end());
    storage.resize(round_up(storage.size(), longest));
  }
  index_peers(*address_table, addresses.size());
  context_.fault_monitor().add_peers(address_table);
  return address_table;
}

void Bootstrap::connect(const Peer& peer) {
  for (const TransportInstance& open : context_.transports()) {
    if (peer.address(open.transport->name())) {
      open.context->meet(peer);
    }
  }
}

void Bootstrap::index_peers(AddressTable& address_table, std::size_t count) {
  const Context::Entered entered(context_);
  const std::size_t each = address_table.storage.size() / count;
  address_table.peers.reserve(count);
  for (std::size_t rank = 0; rank < count; ++rank) {
    Peer peer = read_address(Bytes(address_table.storage).subspan(rank * each, each));
    peer.index = index_of_id_.try_emplace(peer.id, index_of_id_.size()).first->second;
    address_table.peers.push_back(peer);
  }
  count_neighbours(address_table.peers);
  if (std::any_of(address_table.peers.begin(), address_table.peers.end(),
                  [](const Peer& peer) { return peer.index == 0 && peer.oversubscribed; })) {
    context_.set_oversubscribed();
  }
}

// Returns a bit for each transport that could not reach some peer.
std::uint64_t Bootstrap::connect_transports(
    const std::shared_ptr<const AddressTable>& address_table) {
  const Context::Entered entered(context_);
  std::uint64_t withdrawn = 0;
  std::uint64_t bit = 1;
  for (const TransportInstance& open : context_.transports()) {
    for (const Peer& peer : address_table->peers) {
      try {
        if (peer.index != 0 && peer.address(open.transport->name())) {
          open.context->meet(peer);
        }
      } catch (...) {
        open.log.warn("not used, since it cannot reach {}: {}", peer.describe(),
                      current_error().what());
        withdrawn |= bit;
        break;
      }
    }
    bit <<= 1;
  }
  context_.fault_monitor().add_peers(address_table);
  if (Profile* profile = context_.profile()) {
    profile->add_peers(address_table);
  }
  return withdrawn;
}

}  // namespace stretto
