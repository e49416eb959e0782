#include "bootstrap/stored_table.h"

#include <algorithm>

#include "base/error.h"
#include "base/process.h"
#include "memory/copy.h"

namespace stretto {
namespace {

constexpr std::string_view record_key = "membership";
constexpr std::string_view locations_key = "locations";
constexpr const char* no_such_team = "the store does not have that team, or no longer has it";

static_assert(RankBits().size() * sizeof(Location) <= STRETTO_EP_STORE_VALUE_BYTES);

}  // namespace

Store::Store(stretto_ep_compare_set_t function, void* user_data, std::uint64_t team_key)
    : function_(function),
      user_data_(user_data),
      prefix_(fmt::format("stretto/{:016x}/", team_key)) {}

Store::Value Store::compare_set(std::string_view name, ConstBytes expected,
                                ConstBytes desired) const {
  require(desired.size() <= STRETTO_EP_STORE_VALUE_BYTES,
          "the value of {} has {} bytes, and {} fit", name, desired.size(),
          STRETTO_EP_STORE_VALUE_BYTES);
  const std::string key = prefix_ + std::string(name);
  const auto room = std::make_unique_for_overwrite<std::byte[]>(STRETTO_EP_STORE_VALUE_BYTES);
  std::size_t bytes = 0;
  const ucc_status_t status = function_(user_data_, key.c_str(), expected.data(), expected.size(),
                                        desired.data(), desired.size(), room.get(), &bytes);
  if (status != UCC_OK) {
    fail(status < 0 ? status : UCC_ERR_INVALID_PARAM, "the store's compare_set of {} failed: {}",
         key, ucc_status_string(status));
  }
  require(bytes <= STRETTO_EP_STORE_VALUE_BYTES, "the store has {} bytes under {}", bytes, key);
  return {room.get(), room.get() + bytes};
}

// Any rank may be the only one that lives long enough, so all write.
StoredTable::StoredTable(Store store, std::span<const Location> locations, Rank rank,
                         ConstBytes address)
    : store_(std::move(store)),
      size_(locations.size()),
      rank_(rank),
      known_{.replacements = std::vector<std::uint32_t>(size_)} {
  store_.compare_set(address_key(rank), {}, address);
  known_ = decode(store_.compare_set(record_key, {}, encode(known_)));
  store_.compare_set(locations_key, {}, std::as_bytes(locations));
}

StoredTable::StoredTable(Store store, Rank size, Rank rank, ConstBytes address)
    : store_(std::move(store)), size_(size), rank_(rank), known_(decode(store_.get(record_key))) {
  update_record([rank](Record& record) {
    ++record.replacements[rank];
    record.membership.masked.set(rank);
    record.membership.waiting.reset(rank);
  });
  replaced_ = known_.replacements[rank];
  store_.compare_set(address_key(rank), {}, address);
}

std::vector<Location> StoredTable::first_locations(const Store& store, Rank size) {
  std::vector<Location> locations(size);
  const Store::Value value = store.get(locations_key);
  require(value.size() == size * sizeof(Location), no_such_team);
  copy(std::as_writable_bytes(std::span(locations)), value);
  return locations;
}

Store::Value StoredTable::encode(const Record& record) {
  Store::Value value;
  for (const ConstBytes part : {bytes_of(record.write_id), bytes_of(record.membership),
                                std::as_bytes(std::span(record.replacements))}) {
    value.insert(value.end(), part.begin(), part.end());
  }
  return value;
}

StoredTable::Record StoredTable::decode(const Store::Value& value) const {
  Record record{.replacements = std::vector<std::uint32_t>(size_)};
  require(value.size() == encode(record).size(), no_such_team);
  ConstBytes rest = value;
  for (const Bytes part : {bytes_of(record.write_id), bytes_of(record.membership),
                           std::as_writable_bytes(std::span(record.replacements))}) {
    copy(part, rest.first(part.size()));
    rest = rest.subspan(part.size());
  }
  return record;
}

// It starts from the record that it knows, so that most calls need one round trip.
void StoredTable::update_record(const std::function<void(Record&)>& change) {
  for (bool is_current = false;; is_current = true) {
    Record wanted = known_;
    change(wanted);
    if (wanted == known_) {
      if (is_current) {
        return;
      }
      known_ = decode(store_.get(record_key));
      continue;
    }
    wanted.write_id = random_id();
    Record found = decode(store_.compare_set(record_key, encode(known_), encode(wanted)));
    // For a missing key, PyTorch's stores return the value that was expected.
    require(found != known_, no_such_team);
    known_ = std::move(found);
    if (known_ == wanted) {
      return;
    }
  }
}

Membership StoredTable::update(const std::function<void(Membership&)>& change) {
  update_record([&](Record& record) {
    if (record.replacements[rank_] != replaced_) {
      throw RankReplaced(UCC_ERR_IO_ERROR,
                         fmt::format("another process has taken the place of rank {}", rank_));
    }
    change(record.membership);
  });
  return known_.membership;
}

std::string StoredTable::address_key(Rank rank) const {
  return fmt::format("address/{}/{}", rank, known_.replacements[rank]);
}

std::vector<std::byte> StoredTable::address_of(Rank rank) { return store_.get(address_key(rank)); }

}  // namespace stretto
