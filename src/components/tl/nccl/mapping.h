// Turns a call into NCCL's operations, and the local steps between them.
#pragma once

#include <optional>

#include "component/call.h"
#include "components/tl/nccl/abi.h"

namespace stretto::nccl {

enum class Method : std::uint8_t {
  native,      // NCCL's own collective, or else a send and a receive for each block.
  rank_order,  // NCCL only moves the terms of a reduction, and a kernel combines them.
};

// A reduction in NCCL's terms.
struct NativeReduction {
  Type type;
  Operator op;
  std::size_t element_bytes;
  bool divides_afterwards = false;
};

// Nothing if NCCL lacks the type or the operator, or if its result differs from ours by more than
// the order of the terms explains.
std::optional<NativeReduction> native_reduction(const Reduction& reduction, Rank ranks);

// Whether the order of the terms can change the result.
bool rounds(const Reduction& reduction);

// The steps of a call, in the order of a stream. NCCL's operations form a group, and so run side by
// side, until `end_group` or a local step. Ranks are members of the call's group.
class Operations {
 public:
  virtual void send(Rank to, ConstBytes data) = 0;
  virtual void receive(Rank from, Bytes data) = 0;
  virtual void broadcast(Rank root, ConstBytes from, Bytes to) = 0;
  virtual void all_gather(ConstBytes from, Bytes to) = 0;
  virtual void all_reduce(ConstBytes from, Bytes to, const NativeReduction& reduction) = 0;
  virtual void reduce(Rank root, ConstBytes from, Bytes to, const NativeReduction& reduction) = 0;
  virtual void reduce_scatter(ConstBytes from, Bytes to, const NativeReduction& reduction) = 0;
  virtual void end_group() = 0;

  virtual void copy(Bytes to, ConstBytes from) = 0;
  // Divides each element by the number of ranks.
  virtual void divide(Bytes values, Type type) = 0;
  // Reduces one term of each rank with the call's reduction. The terms lie `stride` bytes apart,
  // and are padded to whole 64-bit words. `to` may be the first.
  virtual void reduce_terms(Bytes to, const std::byte* terms, std::size_t stride) = 0;

 protected:
  ~Operations() = default;
};

// The GPU memory that a call needs beside its buffers.
struct Workspace {
  Bytes scratch;    // For Method::rank_order. It has the same length on all ranks.
  Bytes temporary;  // As long as `temporary_bytes` says.
};

// Room for a copy of the input, where NCCL cannot work in the caller's buffers. It is the rank's
// own affair, and changes nothing that its peers see.
std::size_t temporary_bytes(const Call& call, Method method);

// Whether a collective sends straight from rank to rank. All ranks get the same answer.
bool needs_all_pairs(const Call& call, Method method, std::size_t scratch_bytes);

void map_collective(const Call& call, Method method, const Workspace& workspace, Operations& to);

}  // namespace stretto::nccl
