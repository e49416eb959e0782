#include "launch/local_oob.h"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <system_error>

namespace stretto::launch {
namespace {

constexpr std::size_t piece_bytes = 64 * 1024;

}  // namespace

// Rounds alternate between the pieces. No rank can be two rounds ahead of one that still reads.
struct LocalOob::Slot {
  std::atomic<std::uint64_t> round;
  std::array<std::array<std::byte, piece_bytes>, 2> pieces;
};

LocalOob::LocalOob(unsigned ranks) : ranks_(ranks) {
  void* shared = mmap(nullptr, ranks * sizeof(Slot), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "mapping memory for the ranks");
  }
  slots_ = static_cast<Slot*>(shared);
}

LocalOob::~LocalOob() { munmap(slots_, ranks_ * sizeof(Slot)); }

ucc_oob_coll_t LocalOob::for_rank(unsigned rank) {
  rank_ = rank;
  return {.allgather =
              [](void* mine, void* all, size_t bytes, void* info, void** request) {
                auto& self = *static_cast<LocalOob*>(info);
                self.mine_ = static_cast<const std::byte*>(mine);
                self.all_ = static_cast<std::byte*>(all);
                self.bytes_ = bytes;
                self.done_ = 0;
                *request = info;
                return UCC_OK;
              },
          .req_test = [](void* request) { return static_cast<LocalOob*>(request)->test(); },
          .req_free = [](void*) { return UCC_OK; },
          .coll_info = this,
          .n_oob_eps = ranks_,
          .oob_ep = rank};
}

ucc_status_t LocalOob::test() {
  while (done_ < bytes_) {
    const std::size_t length = std::min(piece_bytes, bytes_ - done_);
    if (!round_is_open_) {
      std::copy_n(mine_ + done_, length, slots_[rank_].pieces[++round_ % 2].data());
      slots_[rank_].round = round_;
      round_is_open_ = true;
    }
    if (std::any_of(slots_, slots_ + ranks_,
                    [&](const Slot& slot) { return slot.round < round_; })) {
      sched_yield();
      return UCC_INPROGRESS;
    }
    for (unsigned rank = 0; rank < ranks_; ++rank) {
      std::copy_n(slots_[rank].pieces[round_ % 2].data(), length, all_ + rank * bytes_ + done_);
    }
    done_ += length;
    round_is_open_ = false;
  }
  return UCC_OK;
}

}  // namespace stretto::launch
