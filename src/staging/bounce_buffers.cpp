#include "staging/bounce_buffers.h"

#include <algorithm>

#include "component/context.h"
#include "memory/copy.h"

namespace stretto {
namespace {

bool is_one_of(Op op, std::initializer_list<Op> ops) {
  return std::find(ops.begin(), ops.end(), op) != ops.end();
}

std::vector<Bytes> runs_of(const Buffer& buffer, Rank blocks) {
  std::vector<Bytes> runs;
  for (Rank rank = 0; rank < std::max(blocks, 1U); ++rank) {
    if (const Bytes run = blocks == 0 ? buffer.whole() : buffer.block(rank); !run.empty()) {
      runs.push_back(run);
    }
  }
  return runs;
}

// Whether transports expect the blocks of `op` to lie back to back.
bool has_contiguous_blocks(Op op) { return !has_counts_per_rank(op) || reduces(op); }

// The same blocks, back to back in `memory`, in the form that transports expect of `op`.
Buffer packed_like(const Buffer& buffer, Rank blocks, Op op, Bytes memory) {
  if (blocks == 0) {
    return Buffer(memory);
  }
  if (has_contiguous_blocks(op) && !reduces(op)) {
    return {memory, buffer.block(0).size()};
  }
  PooledArray<Bytes> places(blocks);
  for (std::size_t rank = 0, offset = 0; rank < blocks; offset += places[rank++].size()) {
    places[rank] = memory.subspan(offset, buffer.block(rank).size());
  }
  return Buffer(std::move(places), reduces(op) ? memory : Bytes());
}

bool is_followed_by(const Rows& rows, Bytes next) {
  return rows.count == 1 && rows.first.data() + rows.first.size() == next.data();
}

// `rows` with `next` as one more row, if it fits. Both lie in one buffer, in that order.
std::optional<Rows> with_row(const Rows& rows, Bytes next) {
  const std::size_t distance = next.data() - rows[rows.count - 1].data();
  const bool fits = next.size() == rows.first.size() && distance <= Rows::longest_pitch &&
                    (rows.count == 1 || distance == rows.pitch);
  return fits ? std::optional(Rows{rows.first, rows.count + 1, distance}) : std::nullopt;
}

// The blocks of a v-collective may lie in different allocations, which one copy of rows cannot
// span.
bool extend(Move& move, Bytes to, Bytes from, Op op) {
  if (is_followed_by(move.to, to) && is_followed_by(move.from, from)) {
    const std::size_t bytes = move.to.first.size() + to.size();
    move = {{{move.to.first.data(), bytes}}, {{move.from.first.data(), bytes}}};
    return true;
  }
  if (has_counts_per_rank(op)) {
    return false;
  }
  const std::optional<Rows> to_rows = with_row(move.to, to);
  const std::optional<Rows> from_rows = with_row(move.from, from);
  if (to_rows && from_rows) {
    move = {*to_rows, *from_rows};
  }
  return to_rows && from_rows;
}

// Neighbours become one move, since each costs microseconds and a place in the stream's queue.
std::vector<Move> moves_between(const std::vector<Bytes>& to, const std::vector<Bytes>& from,
                                Op op) {
  std::vector<Move> moves;
  for (std::size_t run = 0; run < to.size(); ++run) {
    if (to[run].data() != from[run].data() &&
        (moves.empty() || !extend(moves.back(), to[run], from[run], op))) {
      moves.push_back({{to[run]}, {from[run]}});
    }
  }
  return moves;
}

void copy_on_host(std::span<const Move> moves) {
  for (const Move& move : moves) {
    for (std::size_t row = 0; row < move.from.count; ++row) {
      copy(move.to[row], move.from[row]);
    }
  }
}

}  // namespace

Rank source_blocks(const Call& call) {
  using enum Op;
  return is_one_of(call.op,
                   {alltoall, alltoallv, reduce_scatter, reduce_scatterv, scatter, scatterv})
             ? call.group.size
             : 0;
}

Rank result_blocks(const Call& call) {
  using enum Op;
  return is_one_of(call.op, {alltoall, alltoallv, allgather, allgatherv, gather, gatherv})
             ? call.group.size
             : 0;
}

std::vector<Bytes> inputs_of(const Call& call) {
  const bool only_receives = call.op == Op::bcast && call.group.rank != call.root;
  return only_receives ? std::vector<Bytes>() : runs_of(call.src, source_blocks(call));
}

std::vector<Bytes> outputs_of(const Call& call) {
  const bool only_sends = call.in_place && call.group.rank == call.root &&
                          is_one_of(call.op, {Op::bcast, Op::scatter, Op::scatterv});
  return only_sends ? std::vector<Bytes>() : runs_of(call.dst, result_blocks(call));
}

BounceBuffers::BounceBuffers(Context& context, Call& twin, const BounceBuffers* earlier) {
  for (std::size_t side = 0; earlier != nullptr && side < sides_.size(); ++side) {
    sides_[side].memory = earlier->sides_[side].memory;
  }
  const std::vector<Bytes> inputs = inputs_of(twin);
  const std::vector<Bytes> outputs = outputs_of(twin);
  const Rank sources = source_blocks(twin);
  const Rank results = result_blocks(twin);
  Side& input = sides_[0];
  Side& output = sides_[twin.in_place ? 0 : 1];
  if (!twin.in_place) {
    replace(context, twin.src, sources, twin.op, input);
    replace(context, twin.dst, results, twin.op, output);
  } else if (sources > results) {
    replace(context, twin.src, sources, twin.op, input);
    twin.dst = Buffer(twin.src.block(twin.group.rank));
  } else {
    replace(context, twin.dst, results, twin.op, output);
    twin.src =
        sources == results ? twin.dst.same_memory() : Buffer(twin.dst.block(twin.group.rank));
  }
  (input.is_on_device ? to_host_ : packing_) = moves_between(inputs_of(twin), inputs, twin.op);
  (output.is_on_device ? to_device_ : unpacking_) =
      moves_between(outputs, outputs_of(twin), twin.op);
}

std::vector<Move> BounceBuffers::to_device_except(std::vector<Bytes> unfilled) const {
  std::ranges::sort(unfilled, {}, &Bytes::data);
  std::vector<Move> moves;
  for (const Move& move : to_device_) {
    Bytes to = move.to.first;
    Bytes from = move.from.first;
    for (const Bytes gap : unfilled) {
      const std::size_t start = reinterpret_cast<std::uintptr_t>(gap.data()) -
                                reinterpret_cast<std::uintptr_t>(from.data());
      if (start < from.size()) {
        moves.push_back({{to.first(start)}, {from.first(start)}});
        to = to.subspan(start + gap.size());
        from = from.subspan(start + gap.size());
      }
    }
    moves.push_back({{to}, {from}});
  }
  std::erase_if(moves, [](const Move& move) { return move.from.first.empty(); });
  return moves;
}

void BounceBuffers::pack() const { copy_on_host(packing_); }
void BounceBuffers::unpack() const { copy_on_host(unpacking_); }

void BounceBuffers::replace(Context& context, Buffer& buffer, Rank blocks, Op op, Side& side) {
  const std::vector<Bytes> runs = runs_of(buffer, blocks);
  if (runs.empty()) {
    return;
  }
  side.is_on_device = context.classify(runs[0].data()) != MemoryKind::host;
  if (!side.is_on_device && (!buffer.whole().empty() || !has_contiguous_blocks(op))) {
    return;
  }
  std::size_t bytes = 0;
  for (const Bytes run : runs) {
    bytes += run.size();
  }
  if (side.memory == nullptr && side.is_on_device) {
    DeviceMemory& device_memory = context.device_memory();
    copier_ = &device_memory.copier_for(runs[0].data());
    side.pinned = device_memory.take_pinned(*copier_, bytes);
    side.memory = side.pinned.get();
  } else if (side.memory == nullptr) {
    side.pageable = PooledArray<std::byte>(bytes);
    side.memory = side.pageable.data();
  }
  buffer = packed_like(buffer, blocks, op, {side.memory, bytes});
}

}  // namespace stretto
