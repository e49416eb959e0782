// What internode dispatch and combine share. A round is the same range of tokens on every rank. A
// relay copies the chunks that it receives to its window, where the ranks of its node can read
// them.
//
// A call launches its kernel twice. The send phase sends as many rounds as a ring holds, and the
// receive phase does the rest. The intranode kernel runs in between, while the chunks are in
// flight.
#pragma once

#include "components/tl/cuda/device/copy_kernel.cuh"
#include "components/tl/cuda/ep/internode/queues.cuh"
#include "components/tl/cuda/ep/slot.cuh"
#include "ep/routing.h"

namespace stretto::gpu {

// How many rounds the receive phase sends ahead of the one that it receives. The credits for that
// queue behind the peer's rows, so a longer lead would wait and leave the network idle.
inline constexpr std::uint32_t send_ahead_rounds = ring_depth / 2;

// One top-k slot of one of this rank's tokens, held by one lane, and where it is sent.
struct OutgoingSlot {
  SlotRecord record;
  Rank node;
  bool is_remote;
  bool leads;           // It is the token's first slot on that node.
  BufferedToken entry;  // In the chunk for that node.
};

// The base class of the internode dispatch and combine kernels. Ranks access only each other's
// windows, so the handshake carries no arguments.
class InternodeExchange : protected CopyKernel<NoPeerArgs> {
 public:
  // Runs the phase that the launch selects.
  template <class Call>
  __device__ static void run(Call&& call) {
    if (call.begin() && (call.internode_.recv_phase ? call.recv_phase() : call.send_phase())) {
      call.finish();
    }
  }

 protected:
  __device__ InternodeExchange(const ExchangeParams& exchange,
                               const InternodeExchangeParams& params)
      : CopyKernel(exchange.dev_comm),
        exchange_(exchange),
        table_(exchange.table),
        internode_(params),
        relay_map_(params.queues.relay_map),
        format_(params.format),
        queues_(params.queues, exchange.dev_comm, ctx_) {
    ctx_.set_plan_id(*table_.plan_id);
  }

  __device__ bool begin() {
    if (exchange_.lacks_buffers && *table_.rows != 0) {
      ctx_.fail(Cause::no_buffer, dev_comm_.rank);
    }
    const Handshake<NoPeerArgs> handshake{};
    ctx_.send_handshake(handshake);
    if (!receive_handshakes(handshake)) {
      return false;
    }
    rounds_ = std::max(1U, pieces_in(state().max_tokens, internode_.tokens_per_round));
    if (internode_.recv_phase) {
      queues_.resume_ring();
      return true;
    }
    return queues_.acquire_ring();
  }

  __device__ void finish() {
    end_with_barrier();
    if (blockIdx.x != 0 || threadIdx.x != 0) {
      return;
    }
    if (internode_.recv_phase) {
      queues_.release_ring(rounds_);
    } else {
      queues_.hold_ring();
    }
  }

  __device__ std::uint32_t rounds_in_send_phase() const {
    return rounds_ < ring_depth ? rounds_ : ring_depth;
  }

  __device__ std::uint32_t first_token(std::uint32_t round) const {
    return std::min<std::uint64_t>(std::uint64_t{round} * internode_.tokens_per_round,
                                   internode_.tokens);
  }

  __device__ std::uint32_t tokens_in(std::uint32_t round) const {
    return first_token(round + 1) - first_token(round);
  }

  __device__ std::uint32_t tokens_sent(std::uint32_t send_queue, std::uint32_t round) const {
    return token_offset_of(send_queue, first_token(round + 1)) -
           token_offset_of(send_queue, first_token(round));
  }

  __device__ bool has_slot() const { return lane() < table_.top_k; }

  // The slot's rank is a global rank.
  __device__ Slot locate(SlotRecord record) const {
    const bool live = record.expert != ep::no_expert;
    const Rank rank =
        live ? static_cast<std::uint32_t>(record.expert) / table_.experts_per_rank : max_ranks;
    const bool leads = first_of(lanes_sharing(rank)) == lane() && live;
    return {record, rank, live, leads, table_.by_rank ? leads : live, false};
  }

  __device__ Slot slot_of(const BufferedToken& token) const {
    return locate(has_slot() ? token.records[lane()] : SlotRecord{ep::no_expert, 0, 0});
  }

  __device__ OutgoingSlot outgoing_slot_of(std::uint32_t round, std::uint32_t token) const {
    OutgoingSlot out_slot{.record = {ep::no_expert, 0, 0}, .node = relay_map_.node};
    if (has_slot()) {
      const std::uint32_t slot = token * table_.top_k + lane();
      const Route route = internode_.routes[slot];
      const float* weights = exchange_.topk_weights;
      out_slot.record = {route.expert, route.row, weights != nullptr ? weights[slot] : 1.0F};
      if (route.expert != ep::no_expert) {
        const Rank rank = static_cast<std::uint32_t>(route.expert) / table_.experts_per_rank;
        out_slot.node = relay_map_.locations[rank].node;
      }
    }
    out_slot.is_remote = out_slot.node != relay_map_.node;
    out_slot.leads = first_of(lanes_sharing(out_slot.node)) == lane() && out_slot.is_remote;
    if (out_slot.is_remote) {
      const std::uint32_t send_queue = relay_map_.send_queue_to(out_slot.node);
      out_slot.entry = entry_in(
          queues_.outgoing(send_queue, round), tokens_sent(send_queue, round),
          token_offset_of(send_queue, token) - token_offset_of(send_queue, first_token(round)));
    }
    return out_slot;
  }

  __device__ void write_records(const OutgoingSlot& out_slot) const {
    for_each_lane(lanes_where(out_slot.leads), [&](std::uint32_t owner) {
      SlotRecord* records = from_lane(owner, out_slot.entry.records);
      if (has_slot()) {
        records[lane()] = out_slot.record;
      }
    });
  }

  __device__ BufferedToken entry_in(std::byte* chunk, std::uint32_t tokens, std::uint32_t index,
                                    std::uint32_t rows_each = 1) const {
    return {chunk + format_.rows_offset(tokens) + index * rows_each * format_.row_stride,
            format_.row_stride,
            reinterpret_cast<SlotRecord*>(chunk + sizeof(ChunkHeader)) + index * table_.top_k,
            reinterpret_cast<std::uint32_t*>(chunk + format_.items_offset(tokens)) +
                index * format_.items};
  }

  // `extent` gives the bytes in use in a chunk with a given number of tokens. This and
  // `for_recv_queues` need a barrier after the chunks were written.
  template <class Extent>
  __device__ void send_chunks(std::uint32_t round, Extent extent) {
    if (const std::uint32_t send_queue = threadIdx.x;
        blockIdx.x == 0 && send_queue < relay_map_.send_queues()) {
      const std::uint32_t tokens = tokens_sent(send_queue, round);
      queues_.send(send_queue, round, tokens, extent(tokens));
    }
  }

  template <class Visit>
  __device__ void for_recv_queues(Visit visit) const {
    if (blockIdx.x == 0 && threadIdx.x < relay_map_.recv_queues) {
      visit(threadIdx.x);
    }
  }

  template <class Extent>
  __device__ void copy_to_window(std::uint32_t round, Extent extent) {
    constexpr std::uint32_t piece_bytes = 4 * kib;
    std::uint32_t skipped = 0;
    for (std::uint32_t recv_queue = 0; recv_queue < relay_map_.recv_queues; ++recv_queue) {
      const std::byte* chunk = queues_.incoming(recv_queue, round);
      std::byte* copy = window_copy_of(dev_comm_.rank, recv_queue, round);
      const std::uint32_t bytes = extent(header_of(chunk).tokens);
      distribute(pieces_in(bytes, piece_bytes), skipped, [&](std::uint32_t piece) {
        const std::uint32_t at = piece * piece_bytes;
        copy_via_tile(lane() == 0 ? copy + at : nullptr, chunk + at,
                      bytes - at < piece_bytes ? bytes - at : piece_bytes);
      });
    }
  }

  __device__ std::byte* window_copy_of(Rank relay, std::uint32_t recv_queue,
                                       std::uint32_t round) const {
    return dev_comm_.window(relay, round) +
           std::uint64_t{recv_queue} * internode_.window_share_bytes;
  }

  // Visits each token of the round that was relayed into this node and has rows on this rank.
  template <class Visit>
  __device__ void for_relayed_tokens(std::uint32_t round, Visit visit) const {
    std::uint32_t skipped = 0;
    for (Rank turn = 1; turn < relay_map_.ranks; ++turn) {
      const Rank source_rank = (relay_map_.rank + turn) % relay_map_.ranks;
      if (!relay_map_.is_remote(source_rank)) {
        continue;
      }
      std::byte* copy = window_copy_of(relay_map_.locations[source_rank].relay,
                                       relay_map_.locations[source_rank].recv_queue, round);
      const std::uint32_t tokens = header_of(copy).tokens;
      distribute(tokens, skipped, [&](std::uint32_t index) {
        const BufferedToken entry = entry_in(copy, tokens, index, internode_.rows_in_window);
        const Slot slot = slot_of(entry);
        if (lanes_where(slot.rank == relay_map_.rank) != 0) {
          visit(entry, slot, source_rank);
        }
      });
    }
  }

  // Assigns `count` jobs to the warps round-robin, starting where the previous call ended.
  template <class Job>
  __device__ static void distribute(std::uint32_t count, std::uint32_t& skipped, Job job) {
    for (auto index = (warp_in_grid() + warps_in_grid() - skipped) % warps_in_grid(); index < count;
         index += warps_in_grid()) {
      job(index);
    }
    skipped = (skipped + count) % warps_in_grid();
  }

  // Called in the send phase, before its first barrier.
  __device__ void reset_counters() const {
    if (blockIdx.x == 0 && threadIdx.x == 0) {
      std::uint64_t token_rank_pairs = 0;
      for (std::uint32_t send_queue = 0; send_queue < relay_map_.send_queues(); ++send_queue) {
        token_rank_pairs += state().token_rank_pairs[send_queue];
      }
      state().remote_bytes = token_rank_pairs * internode_.payload_bytes;
      state().network_bytes = 0;
    }
  }

  // Called by single threads.
  __device__ void count_network_rows(std::uint64_t rows) const {
    atomicAdd(reinterpret_cast<unsigned long long*>(&state().network_bytes),
              rows * internode_.payload_bytes);
  }

  const ExchangeParams& exchange_;
  const RouteTable& table_;
  const InternodeExchangeParams& internode_;
  const RelayMap& relay_map_;
  const ChunkFormat& format_;
  InternodeQueues queues_;
  std::uint32_t rounds_ = 1;

 private:
  __device__ InternodeState& state() const { return *internode_.queues.state; }

  __device__ std::uint32_t token_offset_of(std::uint32_t send_queue, std::uint32_t token) const {
    return internode_.token_offsets[send_queue * (std::uint64_t{internode_.tokens} + 1) + token];
  }
};

}  // namespace stretto::gpu
