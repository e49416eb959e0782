// What a short dispatch and combine share. Most of a short call's time would go into the fences of
// its barriers, so it has none. Like a short collective it stores packets to its peers' signal
// pads, and then waits for theirs. A warp handles one piece of a token at a time, with a lane for
// each top-k slot.
#pragma once

#include "components/tl/cuda/ep/exchange_kernel.cuh"
#include "components/tl/cuda/ep/short/params.h"

namespace stretto::gpu {

// The base class of the short dispatch and combine kernels.
template <class CallParams>
class ShortCall : protected ExchangeKernel<NoPeerArgs> {
 protected:
  __device__ explicit ShortCall(const ShortParams<CallParams>& params)
      : ExchangeKernel(params.call.exchange), short_(params), params_(params.call) {
    check_plan();
  }

  __device__ Slot slot_of(Rank source_rank, std::uint32_t token) {
    return team_slot(short_.team_table, source_rank, token);
  }

  // A dispatch that overlaps its plan stores only once it has routes. All peers have then ended the
  // call before that plan, which used the same set.
  __device__ PacketSlot* packets_of(Rank owner) const {
    return dev_comm_.signal_pad(owner).payload[ctx_.packet_set() % 2];
  }

  __device__ std::uint64_t* tile_words() const {
    __builtin_assume(__isShared(tile_.data()));
    return reinterpret_cast<std::uint64_t*>(tile_.data());
  }

  __device__ static Piece piece_of(std::uint32_t number, Divisor pieces_per_row,
                                   std::uint32_t piece_bytes, std::uint32_t row_bytes) {
    const std::uint32_t offset = number % pieces_per_row * piece_bytes;
    return {number / pieces_per_row, offset, std::min(piece_bytes, row_bytes - offset)};
  }

  // The last warps send and the first ones receive, so that a few pieces do not wait for each
  // other.
  template <class Send>
  __device__ void send_pieces(std::uint32_t pieces, Send send) {
    const bool sends = blockIdx.x < short_.row_blocks && lanes_where(ctx_.healthy()) == all_lanes;
#pragma unroll 1
    for (auto number = row_warps() - 1 - first_piece(); sends && number < pieces;
         number += row_warps()) {
      send(number);
    }
    if (blockIdx.x == 0) {
      ctx_.exchange_signatures(/*history_hash=*/0);
    }
  }

  // `receive` waits for a piece, and returns what `write` needs of it. Before its last piece is
  // written, the block lets the next kernel start. That cannot then take an SM that a peer needs.
  template <class Receive, class Write>
  __device__ bool receive_pieces(std::uint32_t pieces, Receive receive, Write write) {
    const std::uint32_t end = blockIdx.x < short_.row_blocks ? pieces : 0;
    std::uint32_t first = 0;
#pragma unroll 1
    do {
      const std::uint32_t number = first + first_piece();
      decltype(receive(number)) received{};
      if (number < end) {
        received = receive(number);
      }
      if (!ctx_.sync_ok()) {
        return false;
      }
      if ((first += row_warps()) >= end) {
        ptx::allow_next_kernel();
      }
      if (number < end) {
        write(received);
      }
    } while (first < end);
    return true;
  }

  // Receives up to a batch of packets into the tile. `sender_of` names the rank that sends a word.
  template <class SenderOf>
  __device__ void receive_words(std::uint64_t* to, const PacketSlot* from, std::uint32_t words,
                                SenderOf sender_of) {
    std::uint32_t missing = lane();
    const auto has_all = [&] {
      Packet packets[batch_words / warp_size];
#pragma unroll
      for (std::uint32_t i = 0; i < std::size(packets); ++i) {
        packets[i] = ptx::load_packet_relaxed(from[std::min(i * warp_size + lane(), words - 1)]);
      }
      missing = batch_words;
#pragma unroll
      for (std::uint32_t i = 0; i < std::size(packets); ++i) {
        const std::uint32_t word = std::min(i * warp_size + lane(), words - 1);
        to[word] = packets[i].payload;
        missing = ctx_.is_of_this_call(packets[i]) ? missing : word;
      }
      return missing == batch_words;
    };
    // Only a long wait needs to know for whom it waits.
    constexpr std::uint32_t quick_polls = 64;
#pragma unroll 1
    for (std::uint32_t polls = 0; ctx_.healthy() && !has_all(); ++polls) {
      if (polls >= quick_polls) [[unlikely]] {
        ctx_.template receive</*acquires=*/false>(sender_of(missing), from[missing]);
      }
    }
    link_delay::after_flag(dev_comm_, sender_of(0), link_delay::of_packets(ctx_.calls()));
    __syncwarp();
  }

  // Call it once the block has passed `receive_pieces`.
  __device__ void end() {
#pragma unroll 1
    for (auto i = warps_in_grid() + warp_in_grid() * warp_size + lane(); i < short_.byte_counters;
         i += warps_in_grid() * warp_size) {
      table_.remote_bytes[i] = 0;
    }
    remote_bytes_.save(table_);
    ctx_.end_in_last_block();
  }

  const ShortParams<CallParams>& short_;
  const CallParams& params_;
  RemoteBytes remote_bytes_;

 private:
  __device__ std::uint32_t first_piece() const {
    return warp_in_block() * short_.row_blocks + blockIdx.x;
  }
  __device__ std::uint32_t row_warps() const { return copy_warps * short_.row_blocks; }
};

}  // namespace stretto::gpu
