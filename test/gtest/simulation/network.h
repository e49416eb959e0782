#pragma once

#include <stretto/channels.h>

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "base/types.h"

namespace stretto::test::simulation {

// The channels between simulated ranks. It keeps only the order that channels promise, and reads a
// put's source as late as it may.
class Network : NonMovable {
 public:
  struct Put {
    std::uint64_t from;
    std::uint64_t to;
    std::uint64_t bytes;
    std::uint32_t signal;
  };

  // What goes wrong with the puts from rank 1 to rank 0.
  enum class Fault : std::uint8_t { none, loses_them, signals_before_the_last_byte };

  // `regions` has one for each rank.
  Network(std::vector<Bytes> regions, std::uint32_t signals, Fault fault);

  stretto_channels_device_t handle_of(Rank rank);
  static Network& of(const stretto_channels_device_t& handle) {
    return *reinterpret_cast<Network*>(handle.head);
  }

  void put(Rank sender, Rank receiver, const Put& put);
  // Loses all but the next `puts` between those ranks.
  void cut_after(Rank sender, Rank receiver, unsigned puts);
  // Whether a put of `sender` has been lost in that way, and its others have arrived.
  bool has_gone_silent(Rank sender);
  std::uint64_t arrived(Rank sender, Rank receiver, std::uint32_t signal) const {
    return arrived_[index_of(sender, receiver, signal)];
  }

  // Of all puts since the previous call.
  std::uint64_t take_byte_count() { return bytes_.exchange(0); }

 private:
  std::size_t index_of(Rank sender, Rank receiver, std::uint32_t signal) const {
    return (sender * regions_.size() + receiver) * signals_ + signal;
  }
  void serve(const std::stop_token& stop);
  void deliver(Rank sender, Rank receiver, const Put& put);

  std::vector<Bytes> regions_;
  std::uint32_t signals_;
  Fault fault_;
  std::vector<std::atomic<std::uint64_t>> arrived_;
  std::atomic<std::uint64_t> bytes_ = 0;
  std::mutex mutex_;
  std::map<std::pair<Rank, Rank>, std::deque<Put>> in_flight_;  // By sender and receiver.
  std::map<std::pair<Rank, Rank>, unsigned> puts_until_cut_;
  std::set<Rank> cut_senders_;
  std::jthread thread_;
};

}  // namespace stretto::test::simulation
