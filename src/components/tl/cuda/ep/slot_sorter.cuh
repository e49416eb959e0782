// A plan is a stable counting sort of all ranks' slots into buckets, which are ranks or experts.
//   count     Each warp counts its part of the tokens, and blocks add up their counters.
//   exchange  Every rank sends its counts to every other. That is the only hop between ranks.
//             A class that derives from SlotSorter does this step.
//   arrange   From those, each rank computes locally where every bucket's rows start.
//   assign    Each warp reads its part again, and gives every slot its row.
#pragma once

#include <optional>
#include <utility>

#include "components/tl/cuda/device/kernel_context.cuh"
#include "components/tl/cuda/ep/topk_reader.cuh"

namespace stretto::gpu {

__device__ inline std::uint32_t clamp_row(std::uint64_t row) {
  return static_cast<std::uint32_t>(row < ep::max_rows ? row : ep::max_rows);
}

// The base class of the plan kernels, which does the local steps of the sort. Each variant is a
// separate kernel, since a short call's time goes into fetching and running instructions.
template <bool by_rank, bool one_block>
class SlotSorter {
 protected:
  struct Totals {
    std::uint64_t rows;
    std::uint64_t dropped;
  };

  // The first and last warps have reports of their own to write.
  static constexpr std::uint32_t fault_warp = plan_warps / 2;

  __device__ SlotSorter(const PlanParams& params, const Rank& rank, PeerInfo* peer_infos,
                        PlanPeerArgs* peer_args, std::uint32_t* memory,
                        std::optional<std::uint64_t> first_slot = 0)
      : params_(params),
        dev_comm_(params.dev_comm),
        rank_(rank),
        table_(params.table),
        ctx_(params.dev_comm, peer_infos),
        peer_args_(peer_args),
        index_(params.routing.index),
        buckets_(by_rank ? index_.ranks : index_.experts),
        share_(params.routing, block() * params.sorting_warps + warp_in_block(), first_slot),
        own_(memory),
        earlier_(own_ + index_.size()),
        all_(earlier_ + index_.size()),
        limits_(all_ + index_.size()),
        by_warp_(limits_ + buckets_) {}

  // Leaves this rank's counters in `own_`.
  __device__ bool count_own() {
    count(/*plan_id=*/static_cast<std::uint32_t>(ctx_.calls()));
    return one_block || add_up_blocks([this] { return ctx_.local_barrier(); });
  }

  // The local work that can run while the counts are in flight.
  template <bool has_few_buckets = by_rank>
  __device__ void prepare() const {
    offset_warps<has_few_buckets>();
    if (block() == 0) {
      write_send_counts(params_.plan.send_counts, index_, own_);
      clear_reports();
    }
  }

  __device__ void clear_reports() const {
    zero_by_block(table_.remote_bytes, params_.copy_warps_in_grid);
    if (threadIdx.x == fault_warp * warp_size) {
      params_.report->bad_index_on = params_.report->overflow_on = 0;
    }
  }

  // Call it once every rank's counts have been added, and its capacity is known. Reports come last,
  // since stores to the host would delay a dispatch that overlaps the plan.
  template <bool advances_epoch = true>
  __device__ void sort() {
    if constexpr (by_rank) {
      arrange_by_rank();
    } else {
      arrange_by_expert();
      __syncthreads();
    }
    assign();
    if (one_block) {
      __syncthreads();
    } else if (advances_epoch) {
      ctx_.end();
    }
    if (block() == 0) {
      report();
    }
  }

  __device__ static std::uint32_t block() { return one_block ? 0 : blockIdx.x; }
  __device__ bool sorts() const { return warp_in_block() < params_.sorting_warps; }
  __device__ std::uint32_t* warp_counters() const { return by_warp_ + warp_in_block() * buckets_; }
  __device__ std::uint32_t bucket_of(const TopkEntry& entry) const {
    return by_rank ? entry.rank : entry.expert;
  }
  __device__ bool takes_row(const TopkEntry& entry) const {
    return by_rank ? entry.leads : entry.live;
  }

  __device__ void count(std::uint32_t plan_id) {
    begin_count(plan_id);
    if (sorts()) {
      share_.for_each_entry([&](const TopkEntry& entry) { count_entry(entry, own_); });
    }
    __syncthreads();
  }

  __device__ void begin_count(std::uint32_t plan_id) {
    zero_by_block(own_, plan_shared_bytes(index_.size(), buckets_, params_.sorting_warps) /
                            sizeof(std::uint32_t));
    if (one_block) {
      mark_unsorted();
    }
    __syncthreads();
    if (block() == 0 && threadIdx.x == plan_threads - 1) {
      *table_.plan_id = plan_id;
    }
    if (one_block) {
      ctx_.allow_overlap();
    }
  }

  __device__ void count_entry(const TopkEntry& entry, std::uint32_t* counters) const {
    share_.count(entry, counters, params_.plan.send_counts.token_in_rank);
    if (takes_row(entry)) {
      atomicAdd(&warp_counters()[bucket_of(entry)], 1);
    }
  }

  __device__ void mark_unsorted() const {
    const auto slots = static_cast<std::uint32_t>(params_.routing.num_tokens) * table_.top_k;
#pragma unroll 1
    for (std::uint32_t slot = threadIdx.x; slot < slots; slot += plan_threads) {
      table_.routes[slot] = {Route::unsorted, 0};
    }
  }

  template <class Barrier>
  __device__ bool add_up_blocks(Barrier barrier) {
    auto& block_counters = ctx_.own_pad().block_counters;
    for (std::uint32_t i = threadIdx.x; i < index_.size(); i += plan_threads) {
      block_counters[blockIdx.x][i] = own_[i];
    }
    if (!barrier()) {
      return false;
    }
    for (std::uint32_t i = threadIdx.x; i < index_.size(); i += plan_threads) {
      std::uint32_t earlier = 0;
      std::uint32_t total = 0;
#pragma unroll 8
      for (std::uint32_t block = 0; block < gridDim.x; ++block) {
        const std::uint32_t counted = block_counters[block][i];
        earlier += block < blockIdx.x ? counted : 0;
        total += counted;
      }
      earlier_[i] = earlier;
      own_[i] = total;
    }
    __syncthreads();
    return true;
  }

  __device__ std::uint32_t experts_sent() const {
    return gpu::experts_sent(index_, table_.experts_per_rank, by_rank);
  }
  __device__ std::uint32_t counts_sent() const {
    return gpu::counts_sent(index_, table_.experts_per_rank, by_rank);
  }
  __device__ std::uint32_t counter_sent(Rank receiver, std::uint32_t position) const {
    const std::uint32_t first_expert = by_rank ? receiver * table_.experts_per_rank : 0;
    return position < experts_sent() ? first_expert + position
                                     : index_.of_rank(position - experts_sent());
  }

  __device__ void add_count(Rank peer, std::uint32_t position, std::uint32_t counted) const {
    if (position >= counts_sent()) {
      return;
    }
    const std::uint32_t counter = counter_sent(rank_, position);
    if (counter == index_.illegal_slots()) {
      atomicMax(&all_[counter], counted != 0 ? peer + 1 : 0);
      return;
    }
    atomicAdd(&all_[counter], counted);
    if (peer < rank_) {
      atomicAdd(&earlier_[counter], counted);
    }
    std::int32_t* tokens_per_source = params_.plan.tokens_per_source;
    if (counter == index_.of_rank(rank_) && tokens_per_source != nullptr && block() == 0) {
      tokens_per_source[peer] = counted;
    }
  }

  // Turns each warp's counts into those of the warps before it.
  template <bool has_few_buckets>
  __device__ void offset_warps() const {
    // A warp for each of a few buckets, or a thread for each of many.
    if constexpr (has_few_buckets) {
#pragma unroll 1
      for (Rank rank = (warp_in_block() + plan_warps / 2) % plan_warps; rank < buckets_;
           rank += plan_warps) {
        std::uint32_t& counter = by_warp_[lane() * buckets_ + rank];
        counter = inclusive_scan(counter) - counter;
      }
    } else {
#pragma unroll 1
      for (std::uint32_t bucket = threadIdx.x; bucket < buckets_; bucket += plan_threads) {
        std::uint32_t before = 0;
#pragma unroll 1
        for (std::uint32_t warp = 0; warp < params_.sorting_warps; ++warp) {
          before += std::exchange(by_warp_[warp * buckets_ + bucket], before);
        }
      }
    }
  }

  __device__ ep::RecvLayout recv_layout_at(Rank rank) const {
    return {params_.plan.layout, table_.experts_per_rank, params_.plan.expert_alignment,
            peer_args_[rank].capacity};
  }

  __device__ std::uint32_t limit_of(std::uint32_t bucket) const {
    return by_rank ? clamp_row(recv_layout_at(bucket).limit()) : limits_[bucket];
  }

  __device__ void arrange_by_rank() {
    if (block() == 0 && threadIdx.x == plan_threads - 1) {
      const std::uint32_t rows = all_[index_.of_rank(rank_)];
      table_.gaps[0] = {rows, clamp_row(params_.plan.capacity)};
      note_rows(rows, ep::RecvLayout::excess(rows, limit_of(rank_)));
    }
  }

  __device__ void arrange_by_expert() {
#pragma unroll 1
    for (Rank rank = warp_in_block(); rank < index_.ranks; rank += plan_warps) {
      arrange_experts_of(rank, rank == rank_ && block() == 0);
    }
  }

  __device__ void arrange_experts_of(Rank rank, bool reports) {
    const ep::RecvLayout recv_layout = recv_layout_at(rank);
    std::int64_t* offsets = reports ? params_.plan.expert_offsets : nullptr;
    std::uint64_t rows = 0;
    std::uint64_t dropped = 0;
    for (std::uint32_t first = 0; first < table_.experts_per_rank; first += warp_size) {
      const std::uint32_t local = first + lane();
      const std::uint32_t expert = rank * table_.experts_per_rank + local;
      const bool exists = local < table_.experts_per_rank;
      const std::uint64_t span = exists ? recv_layout.group(0, all_[expert]).next : 0;
      const std::uint64_t next = rows + inclusive_scan(span);
      rows = from_lane(warp_size - 1, next);
      if (exists) {
        const ep::RowGroup group = recv_layout.group(next - span, all_[expert]);
        const std::uint32_t limit = limits_[expert] = clamp_row(group.limit);
        earlier_[expert] = clamp_row(group.first + earlier_[expert]);
        dropped += group.dropped;
        if (reports) {
          table_.gaps[local] = {clamp_row(group.end), std::min(clamp_row(group.padded_end), limit)};
        }
        if (offsets != nullptr) {
          offsets[local] = group.first;
        }
      }
    }
    dropped = warp_sum(dropped);
    // A masked rank has sent no capacity.
    if (dropped != 0 && lane() == 0 && recv_layout.capacity != 0) [[unlikely]] {
      atomicMax(&all_[index_.overflow()], rank + 1);
    }
    if (reports && lane() == 0) {
      note_rows(rows, std::max(dropped, rows - clamp_row(rows)));
      if (offsets != nullptr) {
        offsets[table_.experts_per_rank] = rows;
      }
    }
  }

  __device__ void note_rows(std::uint64_t rows, std::uint64_t dropped) {
    *table_.rows = clamp_row(rows);
    totals_ = {rows, dropped};
  }

  __device__ void report() const {
    report_expert_rows();
    if (totals_) {
      params_.report->rows = totals_->rows;
      params_.report->dropped_rows = totals_->dropped;
      params_.report->illegal_slots = own_[index_.illegal_slots()];
    }
    if (warp_in_block() == fault_warp) {
      report_faults();
    }
  }

  // Every rank has all counts and capacities, so each finds the same faults. With exact sizing the
  // caller waits for the request, and so learns in time. The report has been cleared, so a
  // good plan stores nothing more to the host.
  __device__ void report_faults() const {
    std::uint32_t overflow_on = all_[index_.overflow()];
#pragma unroll 1
    for (Rank rank = lane(); by_rank && rank < index_.ranks; rank += warp_size) {
      overflow_on = all_[index_.of_rank(rank)] > limit_of(rank) ? rank + 1 : overflow_on;
    }
    overflow_on = params_.plan.drop_overflow != 0 ? 0 : __reduce_max_sync(all_lanes, overflow_on);
    const std::uint32_t bad_index_on = all_[index_.illegal_slots()];
    if ((bad_index_on | overflow_on) == 0 || lane() != 0) [[likely]] {
      return;
    }
    params_.report->bad_index_on = bad_index_on;
    params_.report->overflow_on = overflow_on;
    if (dev_comm_.halts_at_faulty_plan && params_.plan.capacity != 0) {
      halt(dev_comm_,
           bad_index_on != 0
               ? failure_word(dev_comm_, Cause::bad_index, global_rank_id(bad_index_on - 1))
               : failure_word(dev_comm_, Cause::overflow, global_rank_id(overflow_on - 1)));
    }
  }

  __device__ void report_expert_rows() const {
    const stretto_ep_plan_args_t& plan = params_.plan;
#pragma unroll 1
    for (auto local = threadIdx.x; local < table_.experts_per_rank; local += plan_threads) {
      const std::uint32_t rows = all_[rank_ * table_.experts_per_rank + local];
      params_.report->rows_per_expert[local] = rows;
      if (plan.rows_per_expert != nullptr) {
        plan.rows_per_expert[local] = rows;
      }
      if (plan.expert_load != nullptr) {
        atomicAdd(reinterpret_cast<unsigned long long*>(&plan.expert_load[local]), rows);
      }
    }
  }

  __device__ void assign() const {
    if (!sorts()) {
      return;
    }
    const std::uint32_t* starts = by_rank ? earlier_ + index_.of_rank(0) : earlier_;
    share_.for_each_entry([&](const TopkEntry& entry) {
      const std::uint32_t bucket = bucket_of(entry);
      const bool takes = takes_row(entry);
      const LaneMask same_bucket = lanes_sharing(takes ? bucket : buckets_);
      std::uint32_t row = 0;
      if (takes) {
        row = starts[bucket] + warp_counters()[bucket] + count_before(same_bucket);
      }
      __syncwarp();
      if (takes && first_of(same_bucket) == lane()) {
        warp_counters()[bucket] += __popc(same_bucket);
      }
      __syncwarp();
      row = from_lane(by_rank ? entry.leader : lane(), row);
      if (entry.present) {
        const bool kept = entry.live && row < limit_of(bucket);
        const Route route{kept ? static_cast<std::int32_t>(entry.expert) : ep::no_expert, row};
        ptx::store_local(&table_.routes[entry.token * table_.top_k + entry.column],
                         std::bit_cast<std::uint64_t>(route));
      }
    });
  }

  const PlanParams& params_;
  const DeviceCommunicator& dev_comm_;
  const Rank& rank_;  // The global rank.
  const RouteTable& table_;
  KernelContext ctx_;
  PlanPeerArgs* peer_args_;
  const CounterLayout& index_;
  std::uint32_t buckets_;
  TopkReader share_;
  std::uint32_t* own_;      // This block's counters, and then this rank's.
  std::uint32_t* earlier_;  // Of lower ranks and blocks. It becomes each bucket's next free row.
  std::uint32_t* all_;
  std::uint32_t* limits_;
  std::uint32_t* by_warp_;
  std::optional<Totals> totals_;  // One thread has them.
};

}  // namespace stretto::gpu
