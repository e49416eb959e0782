// Internode combine, in rounds:
//   request  A source rank sends each other node the routes and weights of its tokens there.
//   serve    The relay copies those to its window, and each rank sums its rows of a token there.
//            The relay adds those sums in rank order, and replies with one row for each token.
//   collect  The source rank adds the replies, in node order, to its own node's sum in `out`.
// A token's items are the weights that are returned to its source rank. In the window it has a row
// for each of its ranks there, and its tag counts the extra rows of the tokens before it.
#include "components/tl/cuda/ep/combine_slot.cuh"
#include "components/tl/cuda/ep/internode/exchange.cuh"
#include "components/tl/cuda/ep/row_sum.cuh"

namespace stretto::gpu {
namespace {

// How many of the lanes that `count` hold a lower number than this lane.
__device__ std::uint32_t count_below(std::uint32_t number, bool counts) {
  std::uint32_t below = 0;
  for_each_lane(lanes_where(counts),
                [&](std::uint32_t owner) { below += from_lane(owner, number) < number ? 1 : 0; });
  return below;
}

// One block's part of an internode combine.
class InternodeCombine : public InternodeExchange {
 public:
  __device__ explicit InternodeCombine(const InternodeParams<CombineParams>& params)
      : InternodeExchange(params.intranode.exchange, params.internode), params_(params.intranode) {}

  __device__ bool send_phase() {
    reset_counters();
    bool ok = true;
    for (std::uint32_t round = 0; ok && round < rounds_in_send_phase(); ++round) {
      ok = queues_.await_credit(round) && request(round);
    }
    for (std::uint32_t round = 0; ok && round < rounds_in_send_phase(); ++round) {
      ok = serve(round);
    }
    return ok;
  }

  __device__ bool recv_phase() {
    for (std::uint32_t round = 0; round < rounds_; ++round) {
      if (!queues_.await_replies(round)) {
        return false;
      }
      collect(round);
      if (round + ring_depth < rounds_ && !(ctx_.local_barrier() && request(round + ring_depth))) {
        return false;
      }
      const std::uint32_t ahead = round + send_ahead_rounds;
      if (ahead >= ring_depth && ahead < rounds_ && !serve(ahead)) {
        return false;
      }
    }
    return true;
  }

 private:
  template <class Visit>
  __device__ void for_own_tokens(std::uint32_t round, Visit visit) const {
    for (auto token = first_token(round) + warp_in_grid(); token < first_token(round + 1);
         token += warps_in_grid()) {
      visit(token, outgoing_slot_of(round, token));
    }
  }

  __device__ bool request(std::uint32_t round) {
    for_own_tokens(round, [&](std::uint32_t token, OutgoingSlot out_slot) {
      // A slot that is left out keeps its expert, since the plan has laid out the chunks.
      if (has_slot()) {
        const SlotWeight share = weight_of(params_, token * table_.top_k + lane());
        out_slot.record.weight = share.weight;
        out_slot.record.row = share.is_left_out ? SlotRecord::left_out : out_slot.record.row;
      }
      write_records(out_slot, out_slot.offset.pairs - out_slot.offset.tokens);
    });
    if (!ctx_.local_barrier()) {
      return false;
    }
    send_chunks(round, [&](std::uint32_t tokens) { return format_.items_offset(tokens); });
    return true;
  }

  __device__ bool serve(std::uint32_t round) {
    if (!queues_.await_chunks(round)) {
      return false;
    }
    copy_to_window(round, [&](std::uint32_t tokens) { return format_.items_offset(tokens); });
    if (!barrier()) {
      return false;
    }
    for_relayed_tokens(round, [&](const ChunkEntry& entry, const Slot& slot, Rank /*source*/) {
      sum_for_rank(entry, slot);
    });
    if (!barrier()) {
      return false;
    }
    sum_for_node(round);
    if (!ctx_.local_barrier()) {
      return false;
    }
    for_recv_queues([&](std::uint32_t recv_queue) {
      const std::uint32_t tokens =
          header_of(window_copy_of(dev_comm_.rank, recv_queue, round)).tokens;
      tokens != 0
          ? queues_.reply(recv_queue, round, format_.items_offset(tokens), format_.bytes(tokens))
          : queues_.reply(recv_queue, round);
    });
    return true;
  }

  __device__ bool is_on_node(const Slot& slot) const {
    return slot.live && !relay_map_.is_remote(slot.rank);
  }

  __device__ std::uint32_t index_among_ranks(const Slot& slot) const {
    return count_below(slot.rank, slot.leads && is_on_node(slot));
  }

  __device__ void sum_for_rank(const ChunkEntry& entry, const Slot& slot) {
    const CombinePeerArgs& args = params_.handshake.args;
    const bool here = slot.rank == relay_map_.rank;
    const bool adds = here && slot.owns_row && slot.row != SlotRecord::left_out;
    const Term term{adds ? expert_row(params_, args, slot) : nullptr, slot.weight,
                    count_before(lanes_where(adds))};
    const std::uint32_t position = from_lane(first_of(lanes_where(here)), index_among_ranks(slot));
    add(term, {}, entry.row(*entry.tag + position));
    if (params_.returns_weights && here) {
      entry.items[lane()] = __float_as_uint(row_weight(table_, args, slot));
    }
  }

  __device__ void sum_for_node(std::uint32_t round) {
    distribute(
        round, [](std::uint32_t tokens) { return tokens; },
        [&](std::uint32_t recv_queue, std::uint32_t tokens, std::uint32_t index) {
          const ChunkEntry sums =
              entry_in(window_copy_of(dev_comm_.rank, recv_queue, round), tokens, index);
          const ChunkEntry reply = entry_in(queues_.incoming(recv_queue, round), tokens, index);
          const Slot slot = slot_of(sums);
          const std::uint32_t position = index_among_ranks(slot);
          const bool adds = is_on_node(slot) && slot.leads;
          add({adds ? sums.row(*sums.tag + position) : nullptr, 1, position}, {}, reply.row(0));
          if (params_.returns_weights && is_on_node(slot)) {
            reply.items[lane()] = sums.items[lane()];
          }
        });
  }

  __device__ void collect(std::uint32_t round) {
    std::uint32_t rows = 0;
    for_own_tokens(round, [&](std::uint32_t token, const OutgoingSlot& out_slot) {
      const LaneMask leaders = lanes_where(out_slot.leads);
      if (leaders == 0) {
        return;
      }
      rows += __popc(leaders);
      std::byte* out = params_.out + std::uint64_t{token} * params_.row_bytes;
      const Term reply{out_slot.leads ? out_slot.entry.row(0) : nullptr, 1,
                       1 + count_below(out_slot.node, out_slot.leads)};
      add(reply, {lane() == 0 ? out : nullptr}, out);
      if (params_.returns_weights && out_slot.is_remote) {
        params_.out_weights[token * table_.top_k + lane()] =
            __uint_as_float(out_slot.entry.items[lane()]);
      }
    });
    if (lane() == 0 && rows != 0) {
      count_network_rows(rows);
    }
  }

  __device__ void add(const Term& term, const Term& first, std::byte* to) {
    add_rows(params_, tile_, term, first, /*rounds_after=*/0, to, 0, params_.row_bytes);
  }

  const CombineParams& params_;
};

__global__ __launch_bounds__(copy_threads, 1) void internode_combine(
    const __grid_constant__ InternodeParams<CombineParams> params) {
  InternodeExchange::run(InternodeCombine(params));
}

}  // namespace

Kernel<InternodeParams<CombineParams>> internode_combine_kernel() {
  return {reinterpret_cast<const void*>(internode_combine)};
}

}  // namespace stretto::gpu
