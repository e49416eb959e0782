// How a team that masks takes ranks back. docs/internals/rejoining.md has the argument.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "bootstrap/bootstrap.h"
#include "bootstrap/membership_table.h"
#include "core/team/team.h"

namespace stretto {

// The content of a stretto_ep_unique_id_t.
struct UniqueId {
  std::uint64_t build;
  std::uint64_t node;
  std::uint64_t first_key;   // The team's key in generation zero.
  std::uint64_t transports;  // A hash of those that the team uses, and of their settings.
  std::int32_t segment;      // Of the membership table.
  Rank size;
};

// One rank's part in agreeing on the next generation of a team, and in starting it.
class Rendezvous : NonMovable {
 public:
  static bool serves(const Team& team);
  // Throws unless this context may be able to take that rank's place.
  static void check(const UniqueId& id, Rank rank, const Context& context);

  // For a rank of generation zero, and for a process that replaces a rank.
  Rendezvous(CoreTeam& team, Bootstrap& bootstrap);
  Rendezvous(CoreTeam& team, Bootstrap& bootstrap, const UniqueId& id);

  const UniqueId& id() const { return id_; }

  // These are stretto_ep_rejoin and stretto_ep_admit, and return a bit for each admitted rank. The
  // caller has not entered the context.
  std::uint64_t rejoin(double timeout_seconds);
  std::uint64_t admit(double timeout_seconds);

 private:
  enum class Role : std::uint8_t { rejoins, admits };

  bool admits_at_this_call();
  void drain();
  std::optional<Membership> await_generation(Role role, double timeout_seconds);
  void record_masks(Membership& membership) const;
  std::uint64_t start_generation(const Membership& agreed);
  void change_members(const Membership& agreed);
  void mask_one_of_pair(Rank peer, const Membership& agreed, const Error& cause);

  CoreTeam& team_;
  Bootstrap& bootstrap_;
  UniqueId id_;
  MembershipTable table_;
  std::uint64_t own_bit_ = std::uint64_t{1} << team_.rank();
  std::uint64_t all_ranks_ = ~std::uint64_t{0} >> (MembershipTable::max_ranks - team_.size());
  std::uint64_t admit_calls_ = 0;  // This rank's, in its generation.
  // For each rank that has been replaced, the table that holds its Peer.
  std::vector<std::shared_ptr<const AddressTable>> address_tables_{team_.size()};
};

}  // namespace stretto
