// The table is a System V segment. Unlike a memfd, ranks can find one without a message, and it
// belongs to no process. Unlike a file, it can still be attached after its removal, and then goes
// with the last process, even a killed one.
#include "bootstrap/shared_table.h"

#include <sys/shm.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/process.h"

namespace stretto {
namespace {

constexpr std::size_t max_address_bytes = 60 * kib;
constexpr pid_t vacant = -1;

constexpr std::size_t membership_words = sizeof(Membership) / sizeof(std::uint64_t);
using Words = std::array<std::uint64_t, membership_words>;

// The head is a version number times `slots`, plus the slot that holds that version.
constexpr std::uint64_t slots = std::uint64_t{2} * SharedTable::max_ranks;

bool lives(pid_t process) { return process > 0 && !has_exited(process); }

}  // namespace

// A writer fills one of its rank's two slots, and then swaps the head to it.
struct SharedTable::Header {
  std::atomic<std::uint64_t> team_key;
  std::atomic<std::uint64_t> attached;
  std::atomic<std::uint64_t> head;
  std::array<std::array<std::atomic<std::uint64_t>, membership_words>, slots> versions;
};

// The header is followed by one of these for each rank.
struct SharedTable::Entry {
  std::atomic<pid_t> process;
  std::atomic<std::uint32_t> address_bytes;
  std::array<std::byte, max_address_bytes> address;
};

SharedTable::SharedTable(std::uint64_t team_key, std::span<const pid_t> processes, Rank rank,
                         ConstBytes address)
    : segment_(shmget(static_cast<key_t>(team_key | 1),  // Zero would mean a private segment.
                      sizeof(Header) + processes.size() * sizeof(Entry), IPC_CREAT | 0600)),
      size_(processes.size()),
      rank_(rank) {
  if (segment_ < 0) {
    fail(UCC_ERR_NO_RESOURCE, "creating the team's membership table: {}", std::strerror(errno));
  }
  attach();
  if (std::uint64_t found = 0;
      !header_->team_key.compare_exchange_strong(found, team_key) && found != team_key) {
    fail(UCC_ERR_NO_RESOURCE, "System V segment {} has the key of the team's membership table",
         segment_);
  }
  for (Rank other = 0; other < size_; ++other) {
    pid_t unset = 0;
    entry(other).process.compare_exchange_strong(unset, processes[other]);
  }
  publish(address);
}

SharedTable::SharedTable(int segment, std::uint64_t team_key, Rank size, Rank rank,
                         ConstBytes address)
    : segment_(segment), size_(size), rank_(rank) {
  shmid_ds status{};
  if (size <= max_ranks && shmctl(segment, IPC_STAT, &status) == 0 &&
      status.shm_segsz == sizeof(Header) + size * sizeof(Entry)) {
    attach();
  }
  require(header_ && header_->team_key == team_key, "no process of this user has that team");
  pid_t holder = entry(rank).process;
  require(!lives(holder) && entry(rank).process.compare_exchange_strong(holder, getpid()),
          "process {} is still rank {}, and must exit or destroy the team first", holder, rank);
  update([rank](Membership& membership) {
    membership.masked.set(rank);
    membership.waiting.reset(rank);
  });
  publish(address);
}

// Some rank may never have attached.
SharedTable::~SharedTable() {
  entry(rank_).process = vacant;
  shmctl(segment_, IPC_RMID, nullptr);
}

void SharedTable::Detach::operator()(Header* header) const { shmdt(header); }

void SharedTable::attach() {
  void* memory = shmat(segment_, nullptr, 0);
  if (reinterpret_cast<std::intptr_t>(memory) == -1) {
    fail(UCC_ERR_NO_RESOURCE, "attaching the team's membership table: {}", std::strerror(errno));
  }
  header_.reset(static_cast<Header*>(memory));
}

SharedTable::Entry& SharedTable::entry(Rank rank) const {
  return reinterpret_cast<Entry*>(header_.get() + 1)[rank];
}

void SharedTable::publish(ConstBytes address) {
  if (++header_->attached >= size_) {
    shmctl(segment_, IPC_RMID, nullptr);
  }
  require(address.size() <= max_address_bytes, "the context's address has {} bytes, and {} fit",
          address.size(), max_address_bytes);
  std::ranges::copy(address, entry(rank_).address.begin());
  entry(rank_).address_bytes = address.size();
}

// A slot is rewritten only while the head names another, so an unchanged head proves the copy.
Membership SharedTable::read_with_head(std::uint64_t& head) const {
  Words words{};
  do {
    head = header_->head;
    std::ranges::copy(header_->versions[head % slots], words.begin());
  } while (head != header_->head);
  return std::bit_cast<Membership>(words);
}

Membership SharedTable::update(const std::function<void(Membership&)>& change) {
  const std::uint64_t first_slot = std::uint64_t{2} * rank_;
  while (true) {
    std::uint64_t head = 0;
    const Membership before = read_with_head(head);
    Membership after = before;
    change(after);
    if (after == before) {
      return after;
    }
    const std::uint64_t slot = head % slots == first_slot ? first_slot + 1 : first_slot;
    std::ranges::copy(std::bit_cast<Words>(after), header_->versions[slot].begin());
    if (header_->head.compare_exchange_strong(head, (head / slots + 1) * slots + slot)) {
      return after;
    }
  }
}

RankBits SharedTable::living(const RankBits& ranks) const {
  RankBits found;
  for (Rank rank = 0; rank < size_; ++rank) {
    found[rank] = ranks[rank] && lives(entry(rank).process);
  }
  return found;
}

std::vector<std::byte> SharedTable::address_of(Rank rank) {
  const Entry& theirs = entry(rank);
  return {theirs.address.begin(), theirs.address.begin() + theirs.address_bytes};
}

}  // namespace stretto
