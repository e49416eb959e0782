#pragma once

#include <array>
#include <vector>

#include "component/call.h"
#include "staging/copy_queue.h"

namespace stretto {

// The number of blocks in a collective's `src` and `dst`, or zero for a buffer that is one run.
Rank source_blocks(const Call& call);
Rank result_blocks(const Call& call);

// The contiguous ranges that a collective reads on this rank, and those that it writes.
std::vector<Bytes> inputs_of(const Call& call);
std::vector<Bytes> outputs_of(const Call& call);

// Pinned copies of a collective's device buffers, without the gaps between their blocks.
class BounceBuffers : NonMovable {
 public:
  BounceBuffers() = default;
  // Points the buffers of `twin` at the copies. A buffer in host memory stays as it is, unless it
  // has gaps that the collective does not allow. Given the buffers of an `earlier` chunk of the
  // same call, it uses their memory.
  BounceBuffers(Context& context, Call& twin, const BounceBuffers* earlier);

  // Null if this rank has no bytes on a device.
  Copier* copier() const { return copier_; }
  std::span<const Move> to_host() const { return to_host_; }
  std::span<const Move> to_device() const { return to_device_; }
  // The same without `unfilled`, which are ranges of the copies.
  std::vector<Move> to_device_except(std::vector<Bytes> unfilled) const;

  // The CPU makes these copies, from and to the caller's host buffers.
  void pack() const;
  void unpack() const;

 private:
  // The copy of one of the call's two buffers.
  struct Side {
    std::byte* memory = nullptr;
    bool is_on_device = false;
    DeviceMemory::Allocation pinned{};
    PooledArray<std::byte> pageable;
  };

  void replace(Context& context, Buffer& buffer, Rank blocks, Op op, Side& side);

  Copier* copier_ = nullptr;
  std::array<Side, 2> sides_;
  std::vector<Move> to_host_;
  std::vector<Move> to_device_;
  std::vector<Move> packing_;
  std::vector<Move> unpacking_;
};

}  // namespace stretto
