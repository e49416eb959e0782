#pragma once

#include <stretto/rejoin.h>

#include <string>

#include "base/error.h"
#include "bootstrap/membership_table.h"
#include "topo/location.h"

namespace stretto {

// What a process gets from the table once another has taken its rank.
struct RankReplaced : Error {
  using Error::Error;
};

// One team's keys in the caller's key-value store.
class Store {
 public:
  using Value = std::vector<std::byte>;

  Store(stretto_ep_compare_set_t function, void* user_data, std::uint64_t team_key);

  // Returns the value afterwards. A missing key has an empty one.
  Value compare_set(std::string_view name, ConstBytes expected, ConstBytes desired) const;
  Value get(std::string_view name) const { return compare_set(name, {}, {}); }

 private:
  stretto_ep_compare_set_t function_;
  void* user_data_;
  std::string prefix_;
};

// The membership table of a team that spans nodes. It cannot see processes die, so it counts the
// holders of each rank, and refuses all but the latest.
class StoredTable final : public MembershipTable {
 public:
  // For a rank of a new team, whose ranks are at `locations`.
  StoredTable(Store store, std::span<const Location> locations, Rank rank, ConstBytes address);
  // For a process that replaces `rank`, which is masked from then on.
  StoredTable(Store store, Rank size, Rank rank, ConstBytes address);

  static std::vector<Location> first_locations(const Store& store, Rank size);

  Membership update(const std::function<void(Membership&)>& change) override;
  RankBits living(const RankBits& ranks) const override { return ranks; }
  std::vector<std::byte> address_of(Rank rank) override;
  // All ranks together then read at most 50,000 times a second.
  std::chrono::microseconds nap() const override {
    return std::chrono::microseconds(1000 + 20 * size_);
  }

 private:
  // The one value that changes.
  struct Record {
    bool operator==(const Record&) const = default;

    std::uint64_t write_id = 0;  // Random, so that a writer can tell whether its write took place.
    Membership membership;
    std::vector<std::uint32_t> replacements;  // For each rank.
  };

  static Store::Value encode(const Record& record);
  Record decode(const Store::Value& value) const;
  void update_record(const std::function<void(Record&)>& change);
  std::string address_key(Rank rank) const;

  Store store_;
  Rank size_;
  Rank rank_;
  Record known_;                // The latest that this rank has seen.
  std::uint32_t replaced_ = 0;  // How many processes had the rank before this one.
};

}  // namespace stretto
