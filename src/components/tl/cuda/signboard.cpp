#include "components/tl/cuda/signboard.h"

#include <atomic>
#include <bit>

#include "base/clock.h"

namespace stretto::gpu {
namespace {

struct Quit {
  Rank rank_plus_one;
  Rank awaited;
};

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

std::uint64_t Signboard::begin_call(double patience_seconds) {
  patience_.resize(calls_ - ended_calls());
  patience_.push_front(patience_seconds);
  return ++calls_ << low_bits;
}

std::uint64_t Signboard::ended_calls() const {
  return call_in(signs(team_.rank(), team_.rank()).taken);
}

// Zero if the stream is between calls.
std::uint64_t Signboard::open_call() const {
  const std::uint64_t begun = call_in(signs(team_.rank(), team_.rank()).greeting);
  return begun > ended_calls() ? begun : 0;
}

void Signboard::release() const {
  constexpr std::uint64_t past_every_call = std::uint64_t{1} << 62;
  if (std::uint64_t nobody = read(quitter()); nobody == 0) {
    const Quit quit{team_.rank() + 1, first_awaited().value_or(team_.rank())};
    std::atomic_ref(quitter()).compare_exchange_strong(nobody, std::bit_cast<std::uint64_t>(quit));
  }
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    Signs& heard = signs(peer, team_.rank());
    for (std::uint64_t* sign : {&heard.greeting, &heard.complement, &heard.staged, &heard.taken}) {
      if (peer != team_.rank()) {
        std::atomic_ref(*sign).store(past_every_call);
      }
    }
  }
}

std::optional<Error> Signboard::failure() const {
  const Rank self = team_.rank();
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    const std::uint64_t said = read(signs(self, peer).greeting);
    const std::uint64_t heard = read(signs(peer, self).greeting);
    if (said != heard && said >> low_bits == heard >> low_bits) {
      return Error(UCC_ERR_INVALID_PARAM, fmt::format("{} and {} made different calls",
                                                      team_.describe(self), team_.describe(peer)));
    }
  }
  if (const auto quit = std::bit_cast<Quit>(read(quitter())); quit.rank_plus_one != 0) {
    return Error(UCC_ERR_NO_MESSAGE,
                 fmt::format("{} abandoned a call that was waiting for {}",
                             team_.describe(quit.rank_plus_one - 1), team_.describe(quit.awaited)));
  }
  const std::uint64_t call = open_call();
  if (std::exchange(watched_call_, call) != call) {
    watched_since_ = now();
  }
  const std::optional<Rank> late = first_awaited();
  if (call == 0 || !late || now() - watched_since_ <= patience_[calls_ - call]) {
    return std::nullopt;
  }
  return Error(UCC_ERR_TIMED_OUT, fmt::format("the GPU of {} timed out waiting for {}",
                                              team_.describe(self), team_.describe(*late)));
}

// One that has not begun the call, or else one that has not ended it.
std::optional<Rank> Signboard::first_awaited() const {
  const std::uint64_t call = open_call();
  for (const auto sign : {&Signs::greeting, &Signs::taken}) {
    for (Rank peer = 0; peer < team_.size(); ++peer) {
      if (peer != team_.rank() && call_in(signs(peer, peer).*sign) < call) {
        return peer;
      }
    }
  }
  return std::nullopt;
}

}  // namespace stretto::gpu
