#include "simulation/network.h"

#include <gtest/gtest.h>

#include <cstring>

#include "algorithms/harness/random.h"
#include "components/tl/cuda/ep/internode/chunks.h"

namespace stretto::test::simulation {

Network::Network(std::vector<Bytes> regions, std::uint32_t signals, Fault fault)
    : regions_(std::move(regions)),
      signals_(signals),
      fault_(fault),
      arrived_(regions_.size() * regions_.size() * signals),
      thread_([this](const std::stop_token& stop) { serve(stop); }) {}

stretto_channels_device_t Network::handle_of(Rank rank) {
  return {.head = reinterpret_cast<std::uint64_t*>(this), .rank = rank};
}

void Network::put(Rank sender, Rank receiver, const Put& put) {
  bytes_ += put.bytes;
  const std::lock_guard lock(mutex_);
  if (const auto cut = puts_until_cut_.find({sender, receiver}); cut != puts_until_cut_.end()) {
    if (cut->second == 0) {
      cut_senders_.insert(sender);
      return;
    }
    --cut->second;
  }
  in_flight_[{sender, receiver}].push_back(put);
}

void Network::cut_after(Rank sender, Rank receiver, unsigned puts) {
  const std::lock_guard lock(mutex_);
  puts_until_cut_[{sender, receiver}] = puts;
}

bool Network::has_gone_silent(Rank sender) {
  const std::lock_guard lock(mutex_);
  const auto first = in_flight_.lower_bound({sender, 0});
  return cut_senders_.contains(sender) &&
         (first == in_flight_.end() || first->first.first != sender);
}

void Network::serve(const std::stop_token& stop) {
  for (Random random(1); !stop.stop_requested(); std::this_thread::yield()) {
    const std::lock_guard lock(mutex_);
    for (auto& [pair, puts] : in_flight_) {
      for (; !puts.empty() && !random.one_in(3); puts.pop_front()) {
        deliver(pair.first, pair.second, puts.front());
      }
    }
    std::erase_if(in_flight_, [](const auto& entry) { return entry.second.empty(); });
  }
}

void Network::deliver(Rank sender, Rank receiver, const Put& put) {
  ASSERT_TRUE(put.bytes == 0 || put.bytes >= gpu::min_put_bytes);
  ASSERT_LE(put.from + put.bytes, regions_[sender].size());
  ASSERT_LE(put.to + put.bytes, regions_[receiver].size());
  ASSERT_LT(put.signal, signals_);
  const Fault fault = sender == 1 && receiver == 0 ? fault_ : Fault::none;
  if (fault != Fault::loses_them) {
    std::memcpy(regions_[receiver].data() + put.to, regions_[sender].data() + put.from,
                put.bytes - (fault == Fault::signals_before_the_last_byte ? 1 : 0));
    ++arrived_[index_of(sender, receiver, put.signal)];
  }
}

}  // namespace stretto::test::simulation
