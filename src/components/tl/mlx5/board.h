#pragma once

#include <array>
#include <atomic>

#include "base/descriptor.h"
#include "base/error.h"
#include "components/tl/mlx5/signals.h"

namespace stretto::mlx5 {

// A registered buffer. The NIC may reuse a key's number, but `serial` tells registrations apart.
struct Registered {
  Place place;
  std::uint64_t serial = 0;

  bool operator==(const Registered&) const = default;
};

// A rank's part in an alltoall.
struct Buffers {
  Registered send;
  Registered receive;
  bool nic_fills_send = false;  // From `receive`: the call is in place, and the CPU cannot copy.
};

// The shared memory through which the ranks of a node hand alltoalls to their leader.
class Board {
 public:
  struct alignas(cache_line) Posting {
    std::atomic<std::uint64_t> round;  // Set last.
    Buffers buffers;
    std::uint32_t stamp;
  };

  static Descriptor make_file(std::size_t slots, Rank ranks);
  Board(const Descriptor& file, std::size_t slots, Rank ranks);

  void post(const Turn& turn, Rank local, const Buffers& buffers);
  bool has_posted(const Turn& turn, Rank local) const {
    return postings(turn)[local].round.load(std::memory_order_acquire) == turn.round;
  }
  std::span<Posting> postings(const Turn& turn) const {
    return {postings_ + turn.slot * ranks_, ranks_};
  }

  void finish(const Turn& turn) {
    header_->finished[turn.slot].store(turn.round, std::memory_order_release);
  }
  bool is_finished(const Turn& turn) const {
    return header_->finished[turn.slot].load(std::memory_order_acquire) == turn.round;
  }

  // The first report is kept, and `check` throws it on every rank of the node.
  void report(const Error& error) noexcept;
  void check() const {
    if (header_->status.load(std::memory_order_acquire) != UCC_OK) [[unlikely]] {
      throw Error(header_->status, header_->message.data());
    }
  }

 private:
  struct alignas(cache_line) Header {
    std::array<std::atomic<std::uint64_t>, most_slots> finished;
    std::atomic<bool> claimed;
    std::atomic<ucc_status_t> status;
    std::array<char, 512> message;
  };

  static std::size_t bytes_for(std::size_t slots, Rank ranks) {
    return sizeof(Header) + slots * ranks * sizeof(Posting);
  }

  Mapping mapping_;
  Header* header_;
  Posting* postings_;
  Rank ranks_;
};

}  // namespace stretto::mlx5
