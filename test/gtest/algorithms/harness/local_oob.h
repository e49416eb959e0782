#pragma once

#include <ucc/api/ucc.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <vector>

#include "base/types.h"

namespace stretto::test {

// An out-of-band allgather among ranks of this process.
class LocalOob : NonMovable {
 public:
  // Ranks that have a thread each sleep in `req_test`, where those that share one return.
  enum class Ranks : std::uint8_t { share_a_thread, have_threads };

  LocalOob(Rank size, Ranks ranks) : ranks_(ranks) {
    for (Rank rank = 0; rank < size; ++rank) {
      endpoints_.push_back({.oob = this, .rank = rank});
    }
  }

  ucc_oob_coll_t of(Rank rank) {
    return {.allgather = start,
            .req_test = test,
            .req_free = [](void* /*request*/) { return UCC_OK; },
            .coll_info = &endpoints_[rank],
            .n_oob_eps = static_cast<Rank>(endpoints_.size()),
            .oob_ep = rank};
  }

 private:
  struct Endpoint {
    LocalOob* oob;
    Rank rank;
    std::size_t exchanges = 0;
    std::byte* result = nullptr;
  };

  struct Exchange {
    std::vector<std::byte> gathered;
    std::size_t missing;
  };

  static ucc_status_t start(void* own, void* all, std::size_t bytes, void* info, void** request) {
    Endpoint& endpoint = *static_cast<Endpoint*>(info);
    LocalOob& oob = *endpoint.oob;
    const std::scoped_lock lock(oob.mutex_);
    if (endpoint.exchanges == oob.exchanges_.size()) {
      oob.exchanges_.push_back(
          {std::vector<std::byte>(oob.endpoints_.size() * bytes), oob.endpoints_.size()});
    }
    Exchange& exchange = oob.exchanges_[endpoint.exchanges++];
    if (exchange.gathered.size() != oob.endpoints_.size() * bytes) {
      return UCC_ERR_INVALID_PARAM;
    }
    std::copy_n(static_cast<std::byte*>(own), bytes,
                exchange.gathered.data() + endpoint.rank * bytes);
    if (--exchange.missing == 0) {
      oob.completed_.notify_all();
    }
    endpoint.result = static_cast<std::byte*>(all);
    *request = &endpoint;
    return UCC_OK;
  }

  static ucc_status_t test(void* request) {
    const Endpoint& endpoint = *static_cast<Endpoint*>(request);
    LocalOob& oob = *endpoint.oob;
    std::unique_lock lock(oob.mutex_);
    const Exchange& exchange = oob.exchanges_[endpoint.exchanges - 1];
    if (oob.ranks_ == Ranks::have_threads) {
      oob.completed_.wait_for(lock, std::chrono::seconds(1), [&] { return exchange.missing == 0; });
    }
    if (exchange.missing != 0) {
      return UCC_INPROGRESS;
    }
    std::ranges::copy(exchange.gathered, endpoint.result);
    return UCC_OK;
  }

  Ranks ranks_;
  std::vector<Endpoint> endpoints_;
  std::deque<Exchange> exchanges_;
  std::mutex mutex_;
  std::condition_variable completed_;
};

}  // namespace stretto::test
