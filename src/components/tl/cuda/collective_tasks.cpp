// The collectives that are one kernel.
#include <algorithm>
#include <bit>

#include "components/tl/cuda/kernel_task.h"
#include "components/tl/cuda/transfers.h"
#include "components/tl/cuda/vote.h"

namespace stretto::gpu {
namespace {

Fabric collective_fabric(const Binding& binding, const Call& call) {
  Fabric fabric = binding.fabric_for(call);
  fabric.signature = with_counts(call.signature, call);
  return fabric;
}

class OneShotTask final : public KernelTask {
 public:
  OneShotTask(Team& team, Call& call, Binding& binding)
      : KernelTask(team, call, binding),
        params_{.fabric = collective_fabric(binding, call), .transfers = transfers_of(call)} {
    require_reachable(device(), params_.transfers, team.size());
  }

 private:
  void enqueue() override {
    constexpr std::uint32_t run_bytes = one_shot_columns * sizeof(Packet::payload);
    const Transfers& transfers = params_.transfers;
    const Rank ranks = team().size();
    const auto blocks = std::clamp<std::uint32_t>(divide_up(transfers.longest_block, run_bytes), 1,
                                                  binding().blocks_for(0));
    const std::uint32_t rows = transfers.longest_block == 0 ? 1 : ranks;
    params_.ticket = take_ticket();
    params_.history_hash = comparable_history_hash();
    params_.fabric.halts = binding().halts(call());
    launch(one_shot_kernel(ranks), params_,
           {blocks, std::min(rows * one_shot_columns, one_shot_threads),
            transfers.is_reduction ? ranks * run_bytes : 0});
  }

  OneShotParams params_;
};

class BulkTask final : public KernelTask {
 public:
  BulkTask(Team& team, Call& call, Binding& binding, bool two_shots)
      : KernelTask(team, call, binding),
        params_{.fabric = collective_fabric(binding, call),
                .two_shots = two_shots,
                .one_source = !two_shots && has_one_source(call.op),
                .first_sender = two_shots && call.op == Op::bcast ? call.root : 0,
                .senders = two_shots && call.op == Op::bcast ? 1 : team.size(),
                .shot_bytes = 2 * mib,
                .small_half_window_bytes = binding.arenas().half_window_bytes(Part::mailbox),
                .transfers = transfers_of(call, two_shots)} {
    const Transfers& transfers = params_.transfers;
    require_reachable(device(), transfers, team.size());
    params_.own.port = {.sent_bytes = transfers.legs[team.rank()].sent_bytes,
                        .longest_block = transfers.longest_block};
    divide_work();
    if (lends_source()) {
      await_mapping(team, binding, lent_bytes(transfers, call.group));
    }
    if (offers_destination()) {
      await_mapping(team, binding, awaited_bytes(transfers, call.group));
    }
  }

 private:
  bool lends_source() const {
    return !call().in_place || (call().op != Op::alltoall && call().op != Op::alltoallv);
  }
  bool offers_destination() const {
    return params_.two_shots || call().op == Op::allgather || call().op == Op::allgatherv;
  }

  // Pieces are as long as a tile allows, unless some warps would then have none.
  void divide_work() {
    constexpr std::uint64_t least_piece_bytes = kib;
    std::uint64_t sent = 0;
    std::uint64_t received = 0;
    for (const Leg& leg : std::span(params_.transfers.legs, team().size())) {
      sent += params_.one_source ? 0 : leg.sent_bytes;
      received += leg.received_bytes;
    }
    const std::uint64_t bytes = std::max({sent, received, params_.transfers.longest_block});
    blocks_ = std::clamp<std::uint64_t>(bytes / (mover_warps * least_piece_bytes), 1,
                                        binding().blocks_for(0));
    const std::uint64_t piece_bytes = std::clamp<std::uint64_t>(
        bytes / blocks_ / mover_warps, least_piece_bytes, params_.fabric.tile_bytes);
    params_.piece_shift = std::bit_width(piece_bytes) - 1;
  }

  void enqueue() override {
    params_.ticket = take_ticket();
    params_.own.port.history_hash = comparable_history_hash();
    params_.fabric.halts = binding().halts(call());
    const ConstBytes lent = lent_bytes(params_.transfers, call().group);
    if (!lends_source()) {
      binding().log().debug(
          "source staged: in place, blocks would be overwritten before they are loaded");
      binding().expect_staging(lent.size());
    } else {
      params_.source = binding().expose(lent, "source", params_.ticket);
    }
    if (offers_destination()) {
      params_.destination = binding().expose(awaited_bytes(params_.transfers, call().group),
                                             "destination", params_.ticket);
      params_.fabric.writes_to_peers = params_.fabric.is_written_by_peers =
          params_.destination.needed_slabs != unlimited;
    }
    launch(bulk_kernel(), params_, binding().mover_shape(blocks_));
  }

  BulkParams params_;
  std::uint32_t blocks_ = 1;
};

}  // namespace

std::unique_ptr<Task> make_one_shot(Team& team, Call& call, Binding& binding) {
  return std::make_unique<OneShotTask>(team, call, binding);
}

std::unique_ptr<Task> make_bulk(Team& team, Call& call, Binding& binding, bool two_shots) {
  return std::make_unique<BulkTask>(team, call, binding, two_shots);
}

}  // namespace stretto::gpu
