#include "launch/ring_oob.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>

#include "base/error.h"

namespace stretto::launch {
namespace {

// Drops from `rest` what a nonblocking send or recv has moved. False if the neighbour has gone.
template <class Span>
bool advance(Span& rest, ssize_t moved) {
  rest = rest.subspan(std::max<ssize_t>(moved, 0));
  return moved > 0 || (moved < 0 && (errno == EAGAIN || errno == EINTR));
}

}  // namespace

RingOob::RingOob(const std::string& description) {
  const int fields = std::sscanf(description.c_str(), "%u,%u,%u,%d,%d", &rank_, &ranks_,
                                 &local_rank_, &from_previous_, &to_next_);
  require(fields == 5 && rank_ < ranks_, "'{}' does not describe a place in a ring", description);
}

ucc_oob_coll_t RingOob::oob() {
  return {.allgather =
              [](void* mine, void* all, size_t bytes, void* self, void** request) {
                *request = self;
                return static_cast<const RingOob*>(self)->allgather(
                           static_cast<const std::byte*>(mine), static_cast<std::byte*>(all), bytes)
                           ? UCC_OK
                           : UCC_ERR_IO_ERROR;
              },
          .req_test = [](void*) { return UCC_OK; },
          .req_free = [](void*) { return UCC_OK; },
          .coll_info = this,
          .n_oob_eps = ranks_,
          .oob_ep = rank_};
}

bool RingOob::allgather(const std::byte* mine, std::byte* all, std::size_t bytes) const {
  const auto block_from = [&](unsigned hops_back) {
    return Bytes(all + (rank_ + ranks_ - hops_back) % ranks_ * bytes, bytes);
  };
  std::copy_n(mine, bytes, block_from(0).data());
  for (unsigned hops = 1; hops < ranks_; ++hops) {
    if (!exchange(block_from(hops - 1), block_from(hops))) {
      return false;
    }
  }
  return true;
}

// Both at once, since a block may be longer than the sockets' buffers.
bool RingOob::exchange(ConstBytes outgoing, Bytes incoming) const {
  while (!outgoing.empty() || !incoming.empty()) {
    std::array sockets{pollfd{outgoing.empty() ? -1 : to_next_, POLLOUT},
                       pollfd{incoming.empty() ? -1 : from_previous_, POLLIN}};
    poll(sockets.data(), sockets.size(), -1);
    if (sockets[0].revents != 0 &&
        !advance(outgoing,
                 send(to_next_, outgoing.data(), outgoing.size(), MSG_DONTWAIT | MSG_NOSIGNAL))) {
      return false;
    }
    if (sockets[1].revents != 0 &&
        !advance(incoming, recv(from_previous_, incoming.data(), incoming.size(), MSG_DONTWAIT))) {
      return false;
    }
  }
  return true;
}

}  // namespace stretto::launch
