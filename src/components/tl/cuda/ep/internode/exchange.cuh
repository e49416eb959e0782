// What internode dispatch and combine share. A relay copies the chunks of a round to its window,
// where the ranks of its node can read them.
//
// A call launches its kernel twice. The send phase sends as many rounds as a ring holds, and the
// receive phase does the rest. The intranode kernel runs in between, while the chunks are in
// flight.
#pragma once

#include "components/tl/cuda/ep/exchange_kernel.cuh"
#include "components/tl/cuda/ep/internode/queues.cuh"
#include "ep/routing.h"

namespace stretto::gpu {

// How many rounds the receive phase sends ahead of the one that it receives. The credits for that
// queue behind the peer's rows, so a longer lead would wait and leave the network idle.
inline constexpr std::uint32_t send_ahead_rounds = ring_depth / 2;

// One token in a chunk, or in a chunk's copy.
struct ChunkEntry : BufferedToken {
  std::uint32_t* tag;
};

// One top-k slot of one of this rank's tokens, held by one lane, and where it is sent.
struct OutgoingSlot {
  SlotRecord record;
  Rank node;
  bool is_remote;
  bool leads;          // It is the token's first slot on that node.
  ChunkEntry entry;    // In the chunk for that node.
  QueueOffset offset;  // Within that chunk.
};

// The base class of the internode dispatch and combine kernels. Ranks access only each other's
// windows, so the handshake carries no arguments.
class InternodeExchange : protected ExchangeKernel<NoPeerArgs> {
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
      : ExchangeKernel(exchange),
        internode_(params),
        relay_map_(params.queues.relay_map),
        format_(params.format),
        queues_(params.queues, exchange.dev_comm, ctx_, /*is_plan=*/false) {}

  __device__ bool begin() {
    check_plan();
    const Handshake<NoPeerArgs> handshake{};
    ctx_.send_handshake(handshake);
    if (!receive_handshakes(handshake)) {
      return false;
    }
    choose_rounds();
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
    return std::min<std::uint64_t>(std::uint64_t{round} * tokens_per_round_, internode_.tokens);
  }

  __device__ std::uint32_t tokens_in(std::uint32_t round) const {
    return first_token(round + 1) - first_token(round);
  }

  __device__ std::uint32_t tokens_sent(std::uint32_t send_queue, std::uint32_t round) const {
    return offset_of(send_queue, first_token(round + 1)).tokens -
           offset_of(send_queue, first_token(round)).tokens;
  }

  // The slot's rank is a global rank.
  __device__ Slot locate(SlotRecord record) const {
    const bool live = record.expert != ep::no_expert;
    const Rank rank =
        live ? static_cast<std::uint32_t>(record.expert) / table_.experts_per_rank : max_team_ranks;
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
        out_slot.node = relay_map_.location(rank).node;
      }
    }
    out_slot.is_remote =
        out_slot.node != relay_map_.node && !queues_.masks().has_rank(out_slot.node);
    out_slot.leads = first_of(lanes_sharing(out_slot.node)) == lane() && out_slot.is_remote;
    if (out_slot.is_remote) {
      const std::uint32_t send_queue = relay_map_.send_queue_to(out_slot.node);
      const QueueOffset own = offset_of(send_queue, token);
      const QueueOffset start = offset_of(send_queue, first_token(round));
      out_slot.offset = {own.tokens - start.tokens, own.pairs - start.pairs};
      out_slot.entry = entry_in(queues_.outgoing(send_queue, round), tokens_sent(send_queue, round),
                                out_slot.offset.tokens);
    }
    return out_slot;
  }

  __device__ void write_records(const OutgoingSlot& out_slot, std::uint32_t tag) const {
    if (out_slot.leads) {
      *out_slot.entry.tag = tag;
    }
    for_each_lane(lanes_where(out_slot.leads), [&](std::uint32_t owner) {
      SlotRecord* records = from_lane(owner, out_slot.entry.records);
      if (has_slot()) {
        records[lane()] = out_slot.record;
      }
    });
  }

  __device__ ChunkEntry entry_in(std::byte* chunk, std::uint32_t tokens,
                                 std::uint32_t index) const {
    const auto words_at = [&](std::uint32_t offset) {
      return reinterpret_cast<std::uint32_t*>(chunk + offset);
    };
    return {
        {chunk + format_.rows_offset(tokens) + index * format_.row_stride, format_.row_stride,
         records_in(chunk, index), words_at(format_.items_offset(tokens)) + index * format_.items},
        words_at(format_.tags_offset(tokens)) + index};
  }

  // `extent` gives the bytes in use in a chunk with a given number of tokens. This and
  // `for_recv_queues` need a barrier after the chunks were written.
  template <class Extent>
  __device__ void send_chunks(std::uint32_t round, Extent extent) {
    if (const std::uint32_t send_queue = threadIdx.x; blockIdx.x == 0 &&
                                                      send_queue < relay_map_.send_queues() &&
                                                      !queues_.masks().has_queue(send_queue)) {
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
    distribute(
        round, [&](std::uint32_t tokens) { return pieces_in(extent(tokens), piece_bytes); },
        [&](std::uint32_t recv_queue, std::uint32_t tokens, std::uint32_t piece) {
          const std::uint32_t at = piece * piece_bytes;
          const std::uint32_t left = extent(tokens) - at;
          std::byte* copy = window_copy_of(dev_comm_.rank, recv_queue, round);
          copy_via_tile(lane() == 0 ? copy + at : nullptr, queues_.incoming(recv_queue, round) + at,
                        left < piece_bytes ? left : piece_bytes);
        });
  }

  __device__ std::byte* window_copy_of(Rank relay, std::uint32_t recv_queue,
                                       std::uint32_t round) const {
    return dev_comm_.window(relay, round) +
           std::uint64_t{recv_queue} * internode_.limits.window_share_bytes;
  }

  // Visits each token of the round that was relayed into this node and has rows on this rank. The
  // whole block calls it. Each thread tests one position in a chunk, so that the reads across the
  // node overlap, and the warps then share the tokens that were found.
  template <class Visit>
  __device__ void for_relayed_tokens(std::uint32_t round, Visit visit) const {
    const std::uint32_t candidates = relay_map_.ranks * pieces_in(tokens_per_chunk_, gridDim.x);
    for (std::uint32_t first = 0; first < candidates; first += copy_threads) {
      const BlockBallot found = threads_where(has_rows_here(round, candidate(first + threadIdx.x)));
      const std::uint32_t count = found.count();
      for (std::uint32_t i = warp_in_block(); i < count; i += copy_warps) {
        const auto [source_rank, index] = candidate(first + found.thread_at(i));
        std::byte* copy = relayed_copy_of(source_rank, round);
        const ChunkEntry entry = entry_in(copy, header_of(copy).tokens, index);
        visit(entry, slot_of(entry), source_rank);
      }
    }
  }

  // Shares the jobs of a round's incoming chunks among the warps, round-robin. `jobs_in` gives
  // their number for a chunk with that many tokens.
  template <class JobsIn, class Job>
  __device__ void distribute(std::uint32_t round, JobsIn jobs_in, Job job) const {
    std::uint32_t next = warp_in_grid();
    for (std::uint32_t first = 0; first < relay_map_.recv_queues; first += warp_size) {
      const bool has_queue =
          first + lane() < relay_map_.recv_queues && !queues_.masks().has_queue(first + lane());
      const std::uint32_t own_tokens =
          has_queue ? header_of(queues_.incoming(first + lane(), round)).tokens : 0;
      for_each_lane(lanes_where(has_queue), [&](std::uint32_t owner) {
        const std::uint32_t tokens = from_lane(owner, own_tokens);
        for (; next < jobs_in(tokens); next += warps_in_grid()) {
          job(first + owner, tokens, next);
        }
        next -= jobs_in(tokens);
      });
    }
  }

  // Called in the send phase, before its first barrier.
  __device__ void reset_counters() const {
    if (blockIdx.x == 0 && threadIdx.x == 0) {
      std::uint64_t pairs = 0;
      for (std::uint32_t send_queue = 0; send_queue < relay_map_.send_queues(); ++send_queue) {
        pairs += queues_.masks().has_queue(send_queue)
                     ? 0
                     : offset_of(send_queue, internode_.tokens).pairs;
      }
      state().remote_bytes = pairs * internode_.payload_bytes;
      state().network_bytes = 0;
    }
  }

  // Called by single threads.
  __device__ void count_network_rows(std::uint64_t rows) const {
    atomicAdd(reinterpret_cast<unsigned long long*>(&state().network_bytes),
              rows * internode_.payload_bytes);
  }

  const InternodeExchangeParams& internode_;
  const RelayMap& relay_map_;
  const ChunkFormat& format_;
  InternodeQueues queues_;
  std::uint32_t rounds_ = 1;

 private:
  // A position in the chunk from a rank. It may lie past that chunk's tokens.
  struct Candidate {
    Rank source_rank;
    std::uint32_t index;
  };

  __device__ InternodeState& state() const { return *internode_.queues.state; }

  // Takes the longest round whose chunks all fit. Every rank has the same numbers.
  __device__ void choose_rounds() {
    const RoundLimits& limits = internode_.limits;
    const bool fits = state().max_pairs[lane()] <= limits.pairs;
    const std::uint32_t longest = __reduce_max_sync(all_lanes, fits ? round_length(lane()) : 0);
    tokens_per_round_ = std::max(longest, limits.tokens);
    tokens_per_chunk_ = std::min(std::min(tokens_per_round_, state().max_tokens), limits.pairs);
    rounds_ = std::max(1U, pieces_in(state().max_tokens, tokens_per_round_));
  }

  __device__ QueueOffset offset_of(std::uint32_t send_queue, std::uint32_t token) const {
    return internode_.offsets[send_queue * (std::uint64_t{internode_.tokens} + 1) + token];
  }

  __device__ SlotRecord* records_in(std::byte* chunk, std::uint32_t index) const {
    return reinterpret_cast<SlotRecord*>(chunk + sizeof(ChunkHeader)) + index * table_.top_k;
  }

  __device__ std::byte* relayed_copy_of(Rank source_rank, std::uint32_t round) const {
    const RankLocation where = relay_map_.location(source_rank);
    return window_copy_of(where.relay, where.recv_queue, round);
  }

  // Ranks start at different sources, and each source's tokens at a different block.
  __device__ Candidate candidate(std::uint32_t number) const {
    const Rank turn = number % relay_map_.ranks;
    return {(relay_map_.rank + turn) % relay_map_.ranks,
            number / relay_map_.ranks * gridDim.x + (blockIdx.x + turn) % gridDim.x};
  }

  // A single thread calls it. It reads the records beside the header, to save a round trip, though
  // they may be stale.
  __device__ bool has_rows_here(std::uint32_t round, Candidate token) const {
    if (token.index >= tokens_per_chunk_ || !relay_map_.is_remote(token.source_rank) ||
        queues_.masks().has_rank(token.source_rank)) {
      return false;
    }
    std::byte* copy = relayed_copy_of(token.source_rank, round);
    const std::uint32_t tokens = header_of(copy).tokens;
    const SlotRecord* records = records_in(copy, token.index);
    const std::uint32_t first_expert = relay_map_.rank * table_.experts_per_rank;
    bool is_here = false;
#pragma unroll 8
    for (std::uint32_t slot = 0; slot < table_.top_k; ++slot) {
      is_here |=
          static_cast<std::uint32_t>(records[slot].expert) - first_expert < table_.experts_per_rank;
    }
    return is_here && token.index < tokens;
  }

  std::uint32_t tokens_per_round_ = 0;
  std::uint32_t tokens_per_chunk_ = 0;  // At most.
};

}  // namespace stretto::gpu
