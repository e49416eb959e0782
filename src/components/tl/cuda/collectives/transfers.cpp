#include "components/tl/cuda/collectives/transfers.h"

#include <algorithm>

#include "base/hash.h"

namespace stretto::gpu {
namespace {

PeerTransfer transfer_of(Bytes sent, Bytes received) {
  return {sent.empty() ? nullptr : sent.data(), sent.size(),
          received.empty() ? nullptr : received.data(), received.size()};
}

PeerTransfer whole_transfer(const Call& call, Rank peer) {
  const bool is_root = call.group.rank == call.root;
  const bool with_root = peer == call.root;
  const Bytes none;
  switch (call.op) {
    case Op::allgather:
    case Op::allgatherv:
      return transfer_of(call.src.whole(), call.dst.block(peer));
    case Op::allreduce:
      return transfer_of(call.src.whole(), call.dst.whole());
    case Op::alltoall:
    case Op::alltoallv:
      return transfer_of(call.src.block(peer), call.dst.block(peer));
    case Op::bcast:
      return transfer_of(is_root && !with_root ? call.src.whole() : none,
                         with_root && !is_root ? call.dst.whole() : none);
    case Op::gather:
    case Op::gatherv:
      return transfer_of(with_root ? call.src.whole() : none,
                         is_root ? call.dst.block(peer) : none);
    case Op::reduce:
      return transfer_of(with_root ? call.src.whole() : none, call.dst.whole());
    case Op::reduce_scatter:
    case Op::reduce_scatterv:
      return transfer_of(call.src.block(peer), call.dst.whole());
    case Op::scatter:
    case Op::scatterv:
      return transfer_of(is_root ? call.src.block(peer) : none,
                         with_root ? call.dst.whole() : none);
    default:
      return {};
  }
}

// A rank that keeps no result still helps to compute it, so its transfers have lengths but no `to`.
PeerTransfer sliced_transfer(const Call& call, Rank peer) {
  const std::size_t total = call.src.size();
  const std::size_t slice = round_up(divide_up(total, call.group.size), line_bytes);
  const std::size_t start = std::min(total, peer * slice);
  const std::size_t bytes = std::min(slice, total - start);
  const bool is_root = call.group.rank == call.root;
  const bool gives = call.op != Op::bcast || is_root;
  const bool keeps = call.op == Op::allreduce || is_root == (call.op == Op::reduce);
  return {gives && bytes != 0 ? call.src.data() + start : nullptr, gives ? bytes : 0,
          keeps && bytes != 0 ? call.dst.data() + start : nullptr, bytes};
}

// The blocks whose lengths every rank knows, if they may differ.
const Buffer* agreed_blocks(const Call& call) {
  switch (call.op) {
    case Op::allgatherv:
      return &call.dst;
    case Op::reduce_scatterv:
      return &call.src;
    default:
      return nullptr;
  }
}

ConstBytes bounding_range(const Transfers& transfers, const Group& group,
                          ConstBytes (*side)(const PeerTransfer&)) {
  const std::byte* first = nullptr;
  const std::byte* last = nullptr;
  for (Rank peer = 0; peer < group.size; ++peer) {
    if (const ConstBytes block = side(transfers.peers[peer]);
        peer != group.rank && !block.empty()) {
      first = first == nullptr ? block.data() : std::min(first, block.data());
      last = std::max(last, block.data() + block.size());
    }
  }
  return {first, last};
}

}  // namespace

Transfers transfers_of(const Call& call, bool two_shots) {
  Transfers transfers{.is_reduction = reduces(call.op),
                      .reduce_spec = {call.reduction.type().handle(), call.reduction.op()}};
  for (Rank peer = 0; peer < call.group.size; ++peer) {
    const PeerTransfer transfer =
        two_shots ? sliced_transfer(call, peer) : whole_transfer(call, peer);
    transfers.peers[peer] = transfer;
    transfers.longest_block =
        std::max({transfers.longest_block, transfer.sent_bytes, transfer.received_bytes});
  }
  return transfers;
}

bool sends_same_data_to_all(Op op) {
  return op == Op::allgather || op == Op::allgatherv || op == Op::bcast || op == Op::gather ||
         op == Op::gatherv;
}

std::uint64_t agreed_longest_block(const Call& call) {
  if (const Buffer* blocks = agreed_blocks(call)) {
    std::uint64_t longest = 0;
    for (Rank rank = 0; rank < call.group.size; ++rank) {
      longest = std::max(longest, blocks->block(rank).size());
    }
    return longest;
  }
  switch (call.op) {
    case Op::alltoallv:
    case Op::gatherv:
    case Op::scatterv:
      return unlimited;
    case Op::allgather:
    case Op::alltoall:
    case Op::gather:
    case Op::scatter:
      return call.agreed_size / call.group.size;
    default:
      return call.agreed_size;
  }
}

std::uint32_t with_counts(std::uint64_t signature, const Call& call) {
  if (const Buffer* blocks = agreed_blocks(call)) {
    for (Rank rank = 0; rank < call.group.size; ++rank) {
      signature = mix(signature, blocks->block(rank).size());
    }
  }
  return static_cast<std::uint32_t>(signature);
}

ConstBytes send_range(const Transfers& transfers, const Group& group) {
  return bounding_range(transfers, group, [](const PeerTransfer& transfer) {
    return ConstBytes(transfer.from, transfer.sent_bytes);
  });
}

ConstBytes recv_range(const Transfers& transfers, const Group& group) {
  return bounding_range(transfers, group, [](const PeerTransfer& transfer) {
    return ConstBytes(transfer.to, transfer.to != nullptr ? transfer.received_bytes : 0);
  });
}

// Blocks may lie in any allocations, but one that continues or repeats the last needs no check.
void require_device_accessible(const Device& device, const Transfers& transfers, Rank ranks) {
  PeerTransfer last{};
  for (const PeerTransfer& transfer : std::span(transfers.peers, ranks)) {
    if (transfer.from != last.from && transfer.from != last.from + last.sent_bytes) {
      device.require_device_accessible(transfer.from, "the source");
    }
    if (transfer.to != last.to &&
        (last.to == nullptr || transfer.to != last.to + last.received_bytes)) {
      device.require_device_accessible(transfer.to, "the destination");
    }
    last = transfer;
  }
}

}  // namespace stretto::gpu
