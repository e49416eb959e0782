#include "components/tl/nccl/mapping.h"

#include <algorithm>
#include <bit>

namespace stretto::nccl {
namespace {

constexpr std::size_t term_alignment = 16;

std::optional<NativeReduction> native_sum(ucc_datatype_t type) {
  const auto sum_of = [](Type native, std::size_t bytes) {
    return NativeReduction{native, Operator::sum, bytes};
  };
  switch (type) {
    case UCC_DT_INT8:
      return sum_of(Type::int8, 1);
    case UCC_DT_UINT8:
      return sum_of(Type::uint8, 1);
    case UCC_DT_INT32:
      return sum_of(Type::int32, 4);
    case UCC_DT_UINT32:
      return sum_of(Type::uint32, 4);
    case UCC_DT_INT64:
      return sum_of(Type::int64, 8);
    case UCC_DT_UINT64:
      return sum_of(Type::uint64, 8);
    case UCC_DT_FLOAT16:
      return sum_of(Type::float16, 2);
    case UCC_DT_BFLOAT16:
      return sum_of(Type::bfloat16, 2);
    case UCC_DT_FLOAT32:
    case UCC_DT_FLOAT32_COMPLEX:
      return sum_of(Type::float32, 4);
    case UCC_DT_FLOAT64:
    case UCC_DT_FLOAT64_COMPLEX:
      return sum_of(Type::float64, 8);
    default:
      return std::nullopt;
  }
}

bool scatters_result(Op op) { return op == Op::reduce_scatter || op == Op::reduce_scatterv; }

bool has_equal_blocks(const Buffer& blocks, Rank ranks) {
  for (Rank rank = 1; rank < ranks; ++rank) {
    if (blocks.block(rank).size() != blocks.block(0).size()) {
      return false;
    }
  }
  return true;
}

// The part of `whole` that starts at `offset`, cut to at most `bytes`.
Bytes part_of(Bytes whole, std::size_t offset, std::size_t bytes) {
  const Bytes rest = whole.subspan(std::min(offset, whole.size()));
  return rest.first(std::min(bytes, rest.size()));
}

// The room in the scratch for one rank's term.
std::size_t slot_bytes(std::size_t scratch_bytes, Rank ranks) {
  return scratch_bytes / ranks / term_alignment * term_alignment;
}

// A short vector goes whole to every rank, which takes one step and no connection between pairs.
bool gathers_whole_vectors(const Call& call, std::size_t scratch_bytes) {
  return !scatters_result(call.op) &&
         call.src.size() <= slot_bytes(std::min(scratch_bytes, mib), call.group.size);
}

// Maps one call.
class Mapper {
 public:
  Mapper(const Call& call, const Workspace& workspace, Operations& out)
      : call_(call), workspace_(workspace), out_(out) {}

  void move_data() {
    switch (call_.op) {
      case Op::bcast:
        return out_.broadcast(call_.root, call_.src.whole(), call_.dst.whole());
      case Op::allgather:
        return out_.all_gather(call_.src.whole(), call_.dst.whole());
      case Op::allgatherv:
        return broadcast_each_block();
      case Op::alltoall:
      case Op::alltoallv:
        return exchange_blocks();
      case Op::gather:
      case Op::gatherv:
        return gather_blocks();
      case Op::scatter:
      case Op::scatterv:
        return scatter_blocks();
      default:
        return;  // The comparison of the calls already waits for all ranks.
    }
  }

  void reduce_natively(const NativeReduction& reduction) {
    Bytes input = call_.src.whole();
    Bytes result = call_.dst.whole();
    if (!workspace_.temporary.empty()) {
      out_.copy(workspace_.temporary, input);
      input = workspace_.temporary;
      result = scatters_result(call_.op) ? block_in(input, rank_) : input.first(result.size());
    }
    if (call_.op == Op::allreduce) {
      out_.all_reduce(input, result, reduction);
    } else if (call_.op == Op::reduce) {
      out_.reduce(call_.root, input, result, reduction);
    } else if (has_equal_blocks(call_.src, ranks_)) {
      out_.reduce_scatter(input, result, reduction);
    } else {
      for (Rank owner = 0; owner < ranks_; ++owner) {
        if (const Bytes block = block_in(input, owner); !block.empty()) {
          out_.reduce(owner, block, owner == rank_ ? result : Bytes(), reduction);
        }
      }
    }
    if (reduction.divides_afterwards && !result.empty()) {
      out_.divide(result, reduction.type);
    }
    copy(call_.dst.whole(), result);
  }

  void reduce_whole_vectors() {
    const std::size_t stride = round_up(call_.src.size(), term_alignment);
    const Bytes terms = workspace_.scratch.first(stride * ranks_);
    const Bytes own = terms.subspan(rank_ * stride, stride);
    copy(own.first(call_.src.size()), call_.src.whole());
    out_.all_gather(own, terms);
    if (call_.dst.size() != 0) {
      out_.reduce_terms(call_.dst.whole(), terms.data(), stride);
    }
  }

  // Each rank reduces one slice, a slot's worth in each round.
  void reduce_slices() {
    const std::size_t slot = slot_bytes(workspace_.scratch.size(), ranks_);
    std::size_t longest = 0;
    for (Rank owner = 0; owner < ranks_; ++owner) {
      longest = std::max(longest, input_slice(owner).size());
    }
    for (std::size_t offset = 0; offset < longest; offset += slot) {
      const std::size_t own_bytes = part_of(input_slice(rank_), offset, slot).size();
      for (Rank peer = 0; peer < ranks_; ++peer) {
        send(peer, part_of(input_slice(peer), offset, slot));
        receive(peer, workspace_.scratch.subspan(peer * slot, own_bytes));
      }
      out_.end_group();
      const Bytes reduced = gets_result(rank_) ? part_of(result_slice(rank_), offset, slot)
                                               : workspace_.scratch.first(own_bytes);
      if (!reduced.empty()) {
        out_.reduce_terms(reduced, workspace_.scratch.data(), slot);
      }
      for (Rank peer = 0; peer < ranks_ && !scatters_result(call_.op); ++peer) {
        if (peer != rank_ && gets_result(peer)) {
          send(peer, reduced);
        }
        if (peer != rank_ && gets_result(rank_)) {
          receive(peer, part_of(result_slice(peer), offset, slot));
        }
      }
      out_.end_group();
    }
  }

 private:
  void send(Rank to, ConstBytes data) {
    if (!data.empty()) {
      out_.send(to, data);
    }
  }

  void receive(Rank from, Bytes data) {
    if (!data.empty()) {
      out_.receive(from, data);
    }
  }

  void copy(Bytes to, ConstBytes from) {
    if (!from.empty() && to.data() != from.data()) {
      out_.copy(to, from);
    }
  }

  // As a send to itself, a rank's own block moves beside the others.
  void move_own_block(Bytes to, ConstBytes from) {
    if (to.data() != from.data()) {
      send(rank_, from);
      receive(rank_, to);
    }
  }

  void broadcast_each_block() {
    for (Rank owner = 0; owner < ranks_; ++owner) {
      if (const Bytes block = call_.dst.block(owner); !block.empty()) {
        out_.broadcast(owner, owner == rank_ ? call_.src.whole() : block, block);
      }
    }
  }

  void exchange_blocks() {
    std::size_t offset = 0;
    for (Rank peer = 0; peer < ranks_ && call_.in_place; ++peer) {
      const Bytes block = peer != rank_ ? call_.src.block(peer) : Bytes();
      copy(workspace_.temporary.subspan(offset, block.size()), block);
      offset += block.size();
    }
    offset = 0;
    for (Rank peer = 0; peer < ranks_; ++peer) {
      const Bytes block = call_.src.block(peer);
      if (peer == rank_) {
        move_own_block(call_.dst.block(peer), block);
        continue;
      }
      send(peer, call_.in_place ? workspace_.temporary.subspan(offset, block.size()) : block);
      receive(peer, call_.dst.block(peer));
      offset += block.size();
    }
  }

  void gather_blocks() {
    if (rank_ != call_.root) {
      return send(call_.root, call_.src.whole());
    }
    for (Rank peer = 0; peer < ranks_; ++peer) {
      peer == rank_ ? move_own_block(call_.dst.block(peer), call_.src.whole())
                    : receive(peer, call_.dst.block(peer));
    }
  }

  void scatter_blocks() {
    if (rank_ != call_.root) {
      return receive(call_.root, call_.dst.whole());
    }
    for (Rank peer = 0; peer < ranks_; ++peer) {
      peer == rank_ ? move_own_block(call_.dst.whole(), call_.src.block(peer))
                    : send(peer, call_.src.block(peer));
    }
  }

  // Where a block of the call's input lies in `input`, which is that input or a copy of it.
  Bytes block_in(Bytes input, Rank owner) const {
    const Bytes block = call_.src.block(owner);
    return input.subspan(block.data() - call_.src.data(), block.size());
  }

  Bytes slice_of(Bytes vector, Rank owner) const {
    const std::size_t bytes = round_up(divide_up(vector.size(), ranks_), term_alignment);
    return part_of(vector, owner * bytes, bytes);
  }
  Bytes input_slice(Rank owner) const {
    return scatters_result(call_.op) ? call_.src.block(owner) : slice_of(call_.src.whole(), owner);
  }
  Bytes result_slice(Rank owner) const {
    return scatters_result(call_.op) ? call_.dst.whole() : slice_of(call_.dst.whole(), owner);
  }
  bool gets_result(Rank rank) const { return call_.op != Op::reduce || rank == call_.root; }

  const Call& call_;
  const Workspace& workspace_;
  Operations& out_;
  const Rank rank_ = call_.group.rank;
  const Rank ranks_ = call_.group.size;
};

}  // namespace

// NCCL's floating-point minimum and maximum drop NaNs, and its integer average wraps. It averages
// real numbers by scaling each term first, which is exact only for a power of two, and in float16
// loses small terms.
std::optional<NativeReduction> native_reduction(const Reduction& reduction, Rank ranks) {
  const Datatype type = reduction.type();
  std::optional<NativeReduction> native = native_sum(type.handle());
  if (!native) {
    return std::nullopt;
  }
  const auto with = [&](bool is_alike, Operator op) {
    native->op = op;
    return is_alike ? native : std::nullopt;
  };
  switch (reduction.op()) {
    case UCC_OP_SUM:
      return native;
    case UCC_OP_PROD:
      return with(native->element_bytes == type.bytes(), Operator::product);
    case UCC_OP_MAX:
      return with(type.is_integer(), Operator::max);
    case UCC_OP_MIN:
      return with(type.is_integer(), Operator::min);
    case UCC_OP_AVG:
      native->divides_afterwards = !std::has_single_bit(ranks);
      return with(!type.is_integer() && native->type != Type::float16,
                  native->divides_afterwards ? Operator::sum : Operator::average);
    default:
      return std::nullopt;
  }
}

bool rounds(const Reduction& reduction) { return !reduction.type().is_integer(); }

// NCCL has no alltoall in place, and its kernels fault on elements that are not aligned.
std::size_t temporary_bytes(const Call& call, Method method) {
  if (call.op == Op::alltoall || call.op == Op::alltoallv) {
    std::size_t bytes = 0;
    for (Rank peer = 0; peer < call.group.size && call.in_place; ++peer) {
      bytes += peer != call.group.rank ? call.src.block(peer).size() : 0;
    }
    return bytes;
  }
  if (!reduces(call.op) || method != Method::native) {
    return 0;
  }
  const std::size_t element = native_sum(call.reduction.type().handle()).value().element_bytes;
  const auto is_aligned = [element](const Buffer& side) {
    return side.size() == 0 || reinterpret_cast<std::uintptr_t>(side.data()) % element == 0;
  };
  return is_aligned(call.src) && is_aligned(call.dst) ? 0 : call.src.size();
}

bool needs_all_pairs(const Call& call, Method method, std::size_t scratch_bytes) {
  if (method == Method::rank_order) {
    return !gathers_whole_vectors(call, scratch_bytes);
  }
  return may_hide_kind(call.op) || call.op == Op::alltoall || call.op == Op::gather ||
         call.op == Op::scatter;
}

void map_collective(const Call& call, Method method, const Workspace& workspace, Operations& to) {
  Mapper mapper(call, workspace, to);
  if (!reduces(call.op)) {
    mapper.move_data();
  } else if (method == Method::native) {
    mapper.reduce_natively(native_reduction(call.reduction, call.group.size).value());
  } else if (gathers_whole_vectors(call, workspace.scratch.size())) {
    mapper.reduce_whole_vectors();
  } else {
    mapper.reduce_slices();
  }
}

}  // namespace stretto::nccl
