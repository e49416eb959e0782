#pragma once

#include "proxy/board.h"

namespace stretto::proxy {

// The way to some of the peers. It keeps the order that <stretto/channel_device.hpp> promises.
class Route : NonMovable {
 public:
  virtual ~Route() = default;

  // Takes a checked command, or returns false if it has no room for it yet.
  virtual bool take(const fifo::Command& command, Word position) = 0;
  // Returns whether anything happened.
  virtual bool advance() = 0;

  // No more commands will come. `has_finished` then says when all have taken effect.
  virtual void finish() = 0;
  virtual bool has_finished() const = 0;

  // No more commands for that peer will come, and those not yet begun are dropped. `is_quiet` then
  // says when no transfer with it touches this rank's regions any more.
  virtual void drop(Rank peer) = 0;
  virtual bool is_quiet(Rank peer) const = 0;
};

}  // namespace stretto::proxy
