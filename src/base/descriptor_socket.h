#pragma once

#include <optional>
#include <vector>

#include "base/descriptor.h"

namespace stretto {

// Passes short notes, each with at most one descriptor, between processes of one node and one user.
// It never blocks, and leaves no file behind.
class STRETTO_EXPORT DescriptorSocket {
 public:
  static constexpr std::size_t longest_note = 1024;

  struct Delivery {
    std::vector<std::byte> note;
    Descriptor descriptor;
  };

  DescriptorSocket();

  // What other processes send to.
  std::uint64_t name() const { return name_; }

  // Returns false if the receiver's queue is full: drain this socket, and try again.
  // Fails if the receiver is gone.
  bool send(std::uint64_t to, ConstBytes note, int descriptor = -1) const;

  // The oldest note that waits. Notes from other users are dropped.
  std::optional<Delivery> receive() const;

 private:
  std::uint64_t name_;
  Descriptor socket_;
};

}  // namespace stretto
