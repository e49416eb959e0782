// A context's peers, and the address exchanges by which it finds them.
#pragma once

#include <ucc/api/ucc.h>

#include <memory>
#include <unordered_map>
#include <vector>

#include "base/steps.h"
#include "bootstrap/team_keys.h"
#include "core/address.h"

namespace stretto {

class CoreContext;

// A context's exchanges of addresses over OOBs, and the peers that it knows from them.
class Bootstrap : NonMovable {
 public:
  // The context's transports must be open already.
  explicit Bootstrap(CoreContext& context);

  ConstBytes own_address() const { return own_address_; }

  // Exchanges addresses over `oob`, and has each transport connect to the others. Advance it
  // without entering the context: OOB callbacks may block, and may call ucc_context_progress. It
  // fails on all ranks if they differ in `matching`, which tells how a team matches requests.
  Steps exchange(ucc_oob_coll_t oob, std::shared_ptr<const AddressTable>& result,
                 std::uint64_t matching = 0);

  // Joins the exchange for a rank that has no context, so that the others do not wait for it.
  static void decline(const ucc_oob_coll_t& oob) noexcept;

  // An address table of this context alone.
  std::shared_ptr<const AddressTable> alone();

  // An address table with this context at `rank`, and placeholders for the other `locations`. They
  // form the same nodes, wherever this context is.
  std::shared_ptr<const AddressTable> among_placeholders(Rank rank,
                                                         std::span<const Location> locations);
  // Makes peers of contexts whose addresses came by other means than an OOB.
  std::shared_ptr<const AddressTable> add_peers(std::span<const std::vector<std::byte>> addresses);
  // Has each transport connect to one of those, or throws.
  void connect(const Peer& peer);

  // The address table of the context's own OOB, if it has one.
  std::shared_ptr<const AddressTable> world;
  TeamKeys team_keys;

 private:
  Steps exchange_addresses(ucc_oob_coll_t oob, std::shared_ptr<const AddressTable>& result,
                           std::uint64_t matching);
  void index_peers(AddressTable& address_table, std::size_t count);
  std::uint64_t connect_transports(const std::shared_ptr<const AddressTable>& address_table);

  CoreContext& context_;
  std::vector<std::byte> own_address_;
  std::unordered_map<std::uint64_t, std::uint32_t> index_of_id_;
};

}  // namespace stretto
