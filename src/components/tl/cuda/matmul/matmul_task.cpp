// The fused matmul reduce-scatter. In each round cuBLASLt writes a chunk of the product straight
// into the window of each owner, a kernel waits for the peers' chunks, and the owner sums them.
// Scales are sent beside the products, so that any mix of scales needs only an unscaled GEMM.
#include "components/tl/cuda/matmul/matmul_task.h"

#include "component/context.h"
#include "component/matmul_call.h"
#include "components/tl/cuda/matmul/gemm.h"
#include "components/tl/cuda/matmul/kernels.h"
#include "components/tl/cuda/runtime/kernel_task.h"

namespace stretto::gpu {
namespace {

Scales scales_of(const stretto_matmul_operand_t& operand) {
  return {operand.num_scales != 0 ? operand.scales : nullptr, operand.num_scales > 1 ? 1U : 0U};
}

// One fused matmul reduce-scatter.
class MatmulTask final : public KernelTask {
 public:
  MatmulTask(Team& team, Call& call, GpuCommunicator& comm, const MatmulWindows& windows)
      : KernelTask(team, call, comm),
        args_(matmul_args(call)),
        windows_(windows),
        tiling_(args_.m, args_.n, team.size(), windows.window_bytes()) {
    // Kernels are chosen now, so that a shape without one is refused before anything is queued.
    const Unlocked unlocked(team.context(), true);
    const auto choose = [this](Rank /*owner*/, const GemmShape& shape) { gemm_for(shape); };
    for (std::uint64_t round = 0; round < tiling_.rounds(); ++round) {
      const Chunk chunk = tiling_.chunk(round);
      for_each_batch(chunk, 0, owners_before_signal(chunk), choose);
      for_each_batch(chunk, owners_before_signal(chunk), team.size(), choose);
    }
  }

 private:
  void enqueue() override {
    RoundParams params{.dev_comm = comm().dev_comm_for(call()),
                       .windows = windows_.base(),
                       .window_stride = windows_.stride(),
                       .shares = tiling_.shares(),
                       .slot_bytes = tiling_.slot_bytes(),
                       .row_scales = scales_of(args_.a),
                       .column_scales = scales_of(args_.b),
                       .divisor = static_cast<float>(args_.op == UCC_OP_AVG ? team().size() : 1),
                       .n = static_cast<std::uint32_t>(args_.n),
                       .out = static_cast<std::uint16_t*>(args_.out),
                       .timeline = args_.timeline};
    device().launcher().follow_earlier_work(stream());
    if (args_.timeline != nullptr) {
      launch(start_timeline_kernel(), params, {.blocks = 1, .threads = 1, .is_last = false});
    }
    while (params.rounds_done < tiling_.rounds()) {
      params.chunk = tiling_.chunk(params.rounds_done++);
      enqueue_round(params);
    }
    launch_early(free_windows_kernel(), params, {.blocks = 1, .threads = warp_size});
  }

  static std::uint32_t sum_blocks(const Chunk& chunk) {
    return divide_up(chunk.rows, sum_block_rows) * divide_up(chunk.columns, sum_block_columns);
  }

  void enqueue_round(RoundParams& params) {
    const Rank early = owners_before_signal(params.chunk);
    const bool ends_with_own = early < team().size();
    enqueue_products(params, 0, early);
    if (ends_with_own) {
      signal_and_wait(params, true, false);
      enqueue_products(params, early, team().size());
    }
    signal_and_wait(params, !ends_with_own, true);
    launch_early(chunk_sum_kernel(), params,
                 {.blocks = sum_blocks(params.chunk), .threads = sum_threads, .is_last = false});
  }

  // Its fence publishes the GEMMs' stores, so it stays in their memory-sync domain.
  void signal_and_wait(RoundParams& params, bool signals, bool awaits) {
    params.signals = signals;
    params.awaits = awaits;
    launch_early(
        signal_and_wait_kernel(), params,
        {.blocks = 1, .threads = signal_threads, .is_last = false, .in_remote_domain = false});
  }

  // Whether the product for one owner is worth a launch of its own.
  bool is_long(const Chunk& chunk) const {
    constexpr double min_multiplications = 4e9;
    return 1.0 * chunk.rows * chunk.columns * static_cast<double>(args_.k) >= min_multiplications;
  }

  // A rank's own product hides the signal's latency and late peers.
  Rank owners_before_signal(const Chunk& chunk) const {
    return is_long(chunk) && team().size() > 1 ? team().size() - 1 : team().size();
  }

  void enqueue_products(const RoundParams& params, Rank from, Rank to) {
    const std::size_t element_bytes = bytes_per_element(args_.input);
    const auto vector_of = [&](const stretto_matmul_operand_t& operand, std::uint64_t index) {
      return static_cast<const std::byte*>(operand.data) + index * operand.stride * element_bytes;
    };
    const Unlocked unlocked(team().context(), true);
    for_each_batch(params.chunk, from, to, [&](Rank owner, const GemmShape& shape) {
      gemm_for(shape).enqueue(
          vector_of(args_.a, params.shares.first(owner) + params.chunk.first_row),
          vector_of(args_.b, params.chunk.first_column), params.slot(owner, team().rank()),
          windows_.gemm_workspace(), stream());
    });
  }

  // Visits positions `from` to `to` of this rank's order of owners. The order starts with the next
  // rank and ends with this one, which spreads the load on the links. Neighbours with equally many
  // rows share a GEMM, so a short product starts with rank 0 to save one.
  template <class Visit>
  void for_each_batch(const Chunk& chunk, Rank from, Rank to, Visit visit) const {
    const RowShares& shares = tiling_.shares();
    constexpr std::uint64_t few_results = 256 * kib;
    const bool is_short =
        !is_long(chunk) && std::uint64_t{chunk.rows} * chunk.columns <= few_results;
    const Rank start = is_short ? 0 : team().rank() + 1;
    while (from < to) {
      const Rank first = (start + from) % team().size();
      const Rank end = first < shares.with_one_more ? shares.with_one_more : team().size();
      const Rank batch = std::min(to - from, end - first);
      from += batch;
      if (const std::uint32_t rows = chunk.rows_of(shares, first); rows != 0) {
        visit(first,
              {.input = args_.input == STRETTO_MATMUL_BFLOAT16 ? CUDA_R_16BF : CUDA_R_8F_E4M3,
               .rows = rows,
               .columns = chunk.columns,
               .k = args_.k,
               .a_stride = args_.a.stride,
               .b_stride = args_.b.stride,
               .fast_accumulation = args_.fast_accumulation != 0,
               .batch = batch,
               .a_batch_stride = shares.count(first) * args_.a.stride,
               .out_batch_stride = windows_.stride() / sizeof(std::uint16_t)});
      }
    }
  }

  const Gemm& gemm_for(const GemmShape& shape) {
    const auto found = std::find_if(gemms_.begin(), gemms_.end(),
                                    [&](const Gemm& gemm) { return gemm.shape() == shape; });
    return found != gemms_.end() ? *found : gemms_.emplace_back(shape);
  }

  const stretto_matmul_reduce_scatter_args_t& args_;
  const MatmulWindows& windows_;
  Tiling tiling_;
  std::vector<Gemm> gemms_;
};

}  // namespace

void check_matmul_buffers(const Device& device, const Call& call) {
  const stretto_matmul_reduce_scatter_args_t& args = matmul_args(call);
  device.require_device_accessible(args.a.data, "a.data");
  device.require_device_accessible(args.b.data, "b.data");
  device.require_device_accessible(scales_of(args.a).values, "a.scales");
  device.require_device_accessible(scales_of(args.b).values, "b.scales");
  device.require_device_accessible(args.out, "out");
  device.require_device_accessible(args.timeline, "timeline");
}

Steps MatmulTaskFactory::set_up(Team& team, Device& device) {
  try {
    co_await windows_.emplace(team).set_up(device, attempts_++);
  } catch (const Error&) {
    windows_.reset();
    throw;
  }
  is_set_up_ = true;
}

std::unique_ptr<Task> MatmulTaskFactory::make_task(Team& team, Call& call, GpuCommunicator& comm) {
  check_matmul_buffers(comm.device(), call);
  return std::make_unique<MatmulTask>(team, call, comm, *windows_);
}

}  // namespace stretto::gpu
