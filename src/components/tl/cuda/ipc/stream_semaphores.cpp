#include "components/tl/cuda/ipc/stream_semaphores.h"

#include <atomic>
#include <bit>

#include "base/clock.h"

namespace stretto::gpu {
namespace {

// The first rank that aborted, and the rank that it was waiting for.
struct AbortRecord {
  Rank rank_plus_one;
  Rank awaited;
};

std::uint64_t read(std::uint64_t& semaphore) { return std::atomic_ref(semaphore).load(); }
std::uint64_t call_in(std::uint64_t& semaphore) {
  return read(semaphore) >> StreamSemaphores::low_bits;
}

}  // namespace

StreamSemaphores::StreamSemaphores(const Team& team, const Descriptor& file)
    : team_(team), mapping_(file, 0, bytes_for(team.size())) {
  void* on_device = nullptr;
  check(cudaHostRegister(first(), mapping_.bytes().size(), cudaHostRegisterMapped),
        "pinning shared memory");
  check(cudaHostGetDevicePointer(&on_device, first(), 0), "pinning shared memory");
  on_device_ = static_cast<std::byte*>(on_device);
}

CUdeviceptr StreamSemaphores::device_address(const std::uint64_t& semaphore) const {
  return reinterpret_cast<CUdeviceptr>(
      on_device_ + (reinterpret_cast<const std::byte*>(&semaphore) - mapping_.bytes().data()));
}

std::uint64_t StreamSemaphores::begin_call(double timeout_seconds) {
  timeouts_.resize(calls_ - ended_calls());
  timeouts_.push_front(timeout_seconds);
  return ++calls_ << low_bits;
}

std::uint64_t StreamSemaphores::ended_calls() const {
  return call_in(between(team_.rank(), team_.rank()).emptied);
}

// Zero if the stream is between calls.
std::uint64_t StreamSemaphores::pending_call() const {
  const std::uint64_t begun = call_in(between(team_.rank(), team_.rank()).handshake);
  return begun > ended_calls() ? begun : 0;
}

void StreamSemaphores::release() const {
  constexpr std::uint64_t past_every_call = std::uint64_t{1} << 62;
  if (std::uint64_t nobody = read(first_abort()); nobody == 0) {
    const AbortRecord record{team_.rank() + 1, first_awaited().value_or(team_.rank())};
    std::atomic_ref(first_abort())
        .compare_exchange_strong(nobody, std::bit_cast<std::uint64_t>(record));
  }
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    PairSemaphores& received = between(peer, team_.rank());
    for (std::uint64_t* semaphore :
         {&received.handshake, &received.complement, &received.filled, &received.emptied}) {
      if (peer != team_.rank()) {
        std::atomic_ref(*semaphore).store(past_every_call);
      }
    }
  }
}

std::optional<Error> StreamSemaphores::failure() const {
  const Rank self = team_.rank();
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    const std::uint64_t sent = read(between(self, peer).handshake);
    const std::uint64_t received = read(between(peer, self).handshake);
    if (sent != received && sent >> low_bits == received >> low_bits) {
      return Error(UCC_ERR_INVALID_PARAM, fmt::format("{} and {} made different calls",
                                                      team_.describe(self), team_.describe(peer)));
    }
  }
  if (const auto record = std::bit_cast<AbortRecord>(read(first_abort()));
      record.rank_plus_one != 0) {
    return Error(UCC_ERR_NO_MESSAGE, fmt::format("{} abandoned a call that was waiting for {}",
                                                 team_.describe(record.rank_plus_one - 1),
                                                 team_.describe(record.awaited)));
  }
  const std::uint64_t call = pending_call();
  if (std::exchange(watched_call_, call) != call) {
    watched_since_ = now();
  }
  const std::optional<Rank> late = first_awaited();
  if (call == 0 || !late || now() - watched_since_ <= timeouts_[calls_ - call]) {
    return std::nullopt;
  }
  return Error(UCC_ERR_TIMED_OUT, fmt::format("the GPU of {} timed out waiting for {}",
                                              team_.describe(self), team_.describe(*late)));
}

// A rank that has not begun the call, or else one that has not ended it.
std::optional<Rank> StreamSemaphores::first_awaited() const {
  const std::uint64_t call = pending_call();
  for (const auto semaphore : {&PairSemaphores::handshake, &PairSemaphores::emptied}) {
    for (Rank peer = 0; peer < team_.size(); ++peer) {
      if (peer != team_.rank() && call_in(between(peer, peer).*semaphore) < call) {
        return peer;
      }
    }
  }
  return std::nullopt;
}

}  // namespace stretto::gpu
