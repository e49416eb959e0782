#include "components/tl/cuda/signboard.h"

#include <atomic>

#include "base/clock.h"

namespace stretto::gpu {
namespace {

std::uint64_t read(std::uint64_t& sign) { return std::atomic_ref(sign).load(); }
std::uint64_t call_in(std::uint64_t& sign) { return read(sign) >> Signboard::low_bits; }

}  // namespace

Signboard::Signboard(const Team& team, const Descriptor& file)
    : team_(team), mapping_(file, 0, bytes_for(team.size())) {
  void* on_device = nullptr;
  check(cudaHostRegister(first(), mapping_.bytes().size(), cudaHostRegisterMapped),
        "pinning shared memory");
  check(cudaHostGetDevicePointer(&on_device, first(), 0), "pinning shared memory");
  on_device_ = static_cast<std::byte*>(on_device);
}

CUdeviceptr Signboard::device_address(const std::uint64_t& sign) const {
  return reinterpret_cast<CUdeviceptr>(
      on_device_ + (reinterpret_cast<const std::byte*>(&sign) - mapping_.bytes().data()));
}

// Zero if the stream is between calls.
std::uint64_t Signboard::open_call() const {
  Signs& own = signs(team_.rank(), team_.rank());
  const std::uint64_t begun = call_in(own.greeting);
  return begun > call_in(own.taken) ? begun : 0;
}

void Signboard::release() const {
  constexpr std::uint64_t past_every_call = std::uint64_t{1} << 62;
  if (call_in(signs(team_.rank(), team_.rank()).taken) == calls_) {
    return;
  }
  std::uint64_t nobody = 0;
  std::atomic_ref(quitter()).compare_exchange_strong(nobody, team_.rank() + 1);
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    Signs& heard = signs(peer, team_.rank());
    for (std::uint64_t* sign : {&heard.greeting, &heard.complement, &heard.staged, &heard.taken}) {
      if (peer != team_.rank()) {
        std::atomic_ref(*sign).store(past_every_call);
      }
    }
  }
}

std::optional<Error> Signboard::failure(double patience_seconds) const {
  if (const std::uint64_t rank = read(quitter()); rank != 0) {
    return Error(UCC_ERR_NO_MESSAGE, fmt::format("{} abandoned a call", team_.describe(rank - 1)));
  }
  const std::uint64_t call = open_call();
  if (call == 0) {
    return std::nullopt;
  }
  const Rank self = team_.rank();
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    const std::uint64_t said = read(signs(self, peer).greeting);
    const std::uint64_t heard = read(signs(peer, self).greeting);
    if (said != heard && said >> low_bits == heard >> low_bits) {
      return Error(UCC_ERR_INVALID_PARAM, fmt::format("{} and {} made different calls",
                                                      team_.describe(self), team_.describe(peer)));
    }
  }
  if (std::exchange(watched_call_, call) != call) {
    watched_since_ = now();
  }
  std::vector<Rank> late;
  if (now() - watched_since_ > patience_seconds) {
    list_awaited(late);
  }
  if (late.empty()) {
    return std::nullopt;
  }
  return Error(UCC_ERR_TIMED_OUT, fmt::format("the GPU of {} timed out waiting for {}",
                                              team_.describe(self), team_.describe(late[0])));
}

// Those that have not begun the call, or else those that have not ended it.
void Signboard::list_awaited(std::vector<Rank>& ranks) const {
  const std::uint64_t call = open_call();
  const std::size_t before = ranks.size();
  for (const auto sign : {&Signs::greeting, &Signs::taken}) {
    for (Rank peer = 0; peer < team_.size(); ++peer) {
      if (peer != team_.rank() && call_in(signs(peer, peer).*sign) < call) {
        ranks.push_back(peer);
      }
    }
    if (ranks.size() != before) {
      return;
    }
  }
}

}  // namespace stretto::gpu
