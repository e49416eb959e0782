// The calls that the internode kernels make on a device channel, carried by the simulated network.
#pragma once

#include "simulation/grid.h"
#include "simulation/network.h"

namespace stretto::device {

struct Place {
  std::uint32_t region;
  std::uint64_t offset;
};

class Channel {
  using Network = test::simulation::Network;

 public:
  Channel(const stretto_channels_device_t& channels, Rank peer)
      : network_(Network::of(channels)), rank_(channels.rank), peer_(peer) {}

  ucc_status_t put_with_signal(Place to, Place from, std::uint64_t bytes,
                               std::uint32_t signal) const {
    network_.put(rank_, peer_, {from.offset, to.offset, bytes, signal});
    return UCC_OK;
  }

  ucc_status_t signal(std::uint32_t index) const { return put_with_signal({}, {}, 0, index); }

  std::uint64_t signal_total(std::uint32_t signal) const {
    test::simulation::yield();
    return network_.arrived(peer_, rank_, signal);
  }

  static ucc_status_t status() { return UCC_OK; }

 private:
  Network& network_;
  Rank rank_;
  Rank peer_;
};

}  // namespace stretto::device
