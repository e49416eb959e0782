// Whom a context knows, and how it comes to know them.
#pragma once

#include <ucc/api/ucc.h>

#include <memory>
#include <unordered_map>
#include <vector>

#include "base/steps.h"
#include "core/peer.h"
#include "core/team_keys.h"

namespace stretto {

class Context;

// The members of one OOB, in its order. All of them hold the same roster, and it never changes.
struct AddressTable {
  std::uint64_t key = 0;  // Drawn for this meeting.
  std::vector<Peer> peers;
  std::vector<std::byte> storage;
};

class Bootstrap : NonMovable {
 public:
  // The context's transports are open.
  explicit Bootstrap(Context& context);

  ConstBytes own_address() const { return own_address_; }

  // Exchanges addresses over `oob`, and introduces the others to each transport. Advance it without
  // entering the context: OOB callbacks may block, and may call ucc_context_progress.
  // It fails on all ranks if they differ in `matching`, which tells how a team matches requests.
  Steps meet(ucc_oob_coll_t oob, std::shared_ptr<const AddressTable>& result,
             std::uint64_t matching = 0);

  // For a rank that has no context to bring to the meeting, so that the others do not wait for it.
  static void decline(const ucc_oob_coll_t& oob) noexcept;

  // A roster of this context alone.
  std::shared_ptr<const AddressTable> alone();

  // The roster of the context's own OOB, if it has one.
  std::shared_ptr<const AddressTable> world;
  TeamKeys team_keys;

 private:
  Steps exchange_addresses(ucc_oob_coll_t oob, std::shared_ptr<const AddressTable>& result,
                           std::uint64_t matching);
  void enrol(AddressTable& address_table, std::size_t count);
  std::uint64_t introduce(const std::shared_ptr<const AddressTable>& address_table);

  Context& context_;
  std::vector<std::byte> own_address_;
  std::unordered_map<std::uint64_t, std::uint32_t> index_of_id_;
};

}  // namespace stretto
