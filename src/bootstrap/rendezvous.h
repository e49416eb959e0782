// How a team that masks takes ranks back. docs/internals/rejoining.md has the argument.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "bootstrap/bootstrap.h"
#include "bootstrap/stored_table.h"
#include "core/team/team.h"

namespace stretto {

// The content of a stretto_ep_unique_id_t.
struct UniqueId {
  static constexpr std::int32_t in_a_store = -1;

  bool has_store() const { return segment == in_a_store; }

  std::uint64_t build;
  std::uint64_t node;
  std::uint64_t first_key;   // The team's key in generation zero.
  std::uint64_t transports;  // A hash of those that the team uses, and of their settings.
  std::int32_t segment;      // Of the membership table, or `in_a_store`.
  Rank size;
};

// One rank's part in agreeing on the next generation of a team, and in starting it.
class Rendezvous : NonMovable {
 public:
  // Whether the ranks can agree in shared memory, and so need no store.
  static bool shares_memory(const Team& team);
  // Where the ranks first were. Throws unless this context may be able to take that rank's place.
  static std::vector<Location> locate(const UniqueId& id, Rank rank, const Context& context,
                                      const std::optional<Store>& store);

  // For a rank of generation zero, and for a process that replaces a rank. With a store, the caller
  // has not entered the context.
  Rendezvous(CoreTeam& team, Bootstrap& bootstrap, const std::optional<Store>& store);
  Rendezvous(CoreTeam& team, Bootstrap& bootstrap, const std::optional<Store>& store,
             const UniqueId& id);

  const UniqueId& id() const { return id_; }

  // These are stretto_ep_rejoin and stretto_ep_admit, and return the admitted ranks. The caller has
  // not entered the context.
  RankBits rejoin(double timeout_seconds);
  RankBits admit(double timeout_seconds);

 private:
  enum class Role : std::uint8_t { rejoins, admits };

  // What this rank knows of the team, read with the context entered.
  struct OwnView {
    RankBits lost;
    bool has_failed = false;
    bool connects_devices = false;
  };

  // Who takes part in a generation.
  struct Members {
    RankBits masked;
    std::vector<std::vector<std::byte>> addresses;  // Of the other ranks, in rank order.
  };

  bool admits_at_this_call();
  void drain();
  OwnView own_view();
  std::optional<Membership> await_generation(Role role, double timeout_seconds);
  void record_masks(Membership& membership, const OwnView& view) const;
  RankBits start_generation(const Membership& agreed, double timeout_seconds);
  Members find_members(const Membership& agreed);
  void change_members(const Membership& agreed, const Members& found);
  RankBits agree_on_admitted(const Membership& agreed);
  void require_membership(const Membership& agreed, const Membership& latest) const;
  void mask_self(const Error& cause);

  CoreTeam& team_;
  Bootstrap& bootstrap_;
  UniqueId id_;
  std::unique_ptr<MembershipTable> table_;
  RankBits all_ranks_ = ~RankBits() >> (RankBits().size() - team_.size());
  std::uint64_t admit_calls_ = 0;  // This rank's, in its generation.
  // For each rank that has been replaced, the table that holds its Peer.
  std::vector<std::shared_ptr<const AddressTable>> address_tables_{team_.size()};
};

}  // namespace stretto
