// The tasks of the collectives that run as one kernel.
#include <algorithm>
#include <bit>

#include "base/clock.h"
#include "components/tl/cuda/collectives/transfers.h"
#include "components/tl/cuda/runtime/kernel_task.h"

namespace stretto::gpu {
namespace {

DeviceCommunicator collective_dev_comm(const GpuCommunicator& comm, const Call& call) {
  DeviceCommunicator dev_comm = comm.dev_comm_for(call);
  dev_comm.signature = with_counts(call.signature, call);
  return dev_comm;
}

// A short collective, run by the packet kernel.
class PacketTask final : public KernelTask {
 public:
  PacketTask(Team& team, Call& call, GpuCommunicator& comm, bool two_shots)
      : KernelTask(team, call, comm),
        params_{.dev_comm = collective_dev_comm(comm, call),
                .two_shots = two_shots,
                .transfers = transfers_of(call, two_shots)} {
    require_device_accessible(device(), params_.transfers, team.size());
  }

 private:
  void enqueue() override {
    constexpr std::uint32_t run_bytes = packet_columns * sizeof(Packet::payload);
    const Transfers& transfers = params_.transfers;
    const Rank ranks = team().size();
    const auto blocks = std::clamp<std::uint32_t>(divide_up(transfers.longest_block, run_bytes), 1,
                                                  comm().blocks_for(0));
    const std::uint32_t rows = transfers.longest_block == 0 ? 1 : ranks;
    params_.completion_id = take_completion_id();
    params_.history_hash = comparable_history_hash();
    params_.dev_comm.halts = comm().halts(call());
    launch_early(packet_kernel(ranks), params_,
                 {blocks, std::min(rows * packet_columns, packet_threads),
                  transfers.is_reduction ? ranks * run_bytes : 0});
  }

  PacketParams params_;
};

// A long collective, run by the bulk kernel in one or two shots.
class BulkTask final : public KernelTask {
 public:
  BulkTask(Team& team, Call& call, GpuCommunicator& comm, bool two_shots)
      : KernelTask(team, call, comm),
        params_{
            .dev_comm = collective_dev_comm(comm, call),
            .two_shots = two_shots,
            .one_source = !two_shots && sends_same_data_to_all(call.op),
            .first_sender = two_shots && call.op == Op::bcast ? call.root : 0,
            .senders = two_shots && call.op == Op::bcast ? 1 : team.size(),
            .shot_bytes = 2 * mib,
            .small_half_window_bytes = comm.arenas().half_window_bytes(WorkspacePart::signal_pad),
            .transfers = transfers_of(call, two_shots)} {
    const Transfers& transfers = params_.transfers;
    require_device_accessible(device(), transfers, team.size());
    params_.handshake.args = {.sent_bytes = transfers.peers[team.rank()].sent_bytes,
                              .longest_block = transfers.longest_block};
    divide_work();
    set_may_start_late(awaits_mapping());
  }

 private:
  // The first run waits briefly for the peers to map a long buffer, if ranks share a GPU. There,
  // each round through the window may cost a time slice.
  bool awaits_mapping() {
    const auto awaits = [this](ConstBytes buffer) {
      constexpr std::size_t shortest_awaited = 64 * mib;
      return buffer.size() >= shortest_awaited && comm().is_mapping(buffer);
    };
    if (!comm().shares_gpu()) {
      return false;
    }
    const bool for_source = shares_source() && awaits(send_range(params_.transfers, call().group));
    return (shares_destination() && awaits(recv_range(params_.transfers, call().group))) ||
           for_source;
  }

  bool poll_readiness(bool /*on_stream*/) override {
    constexpr double longest_seconds = 0.5;
    mapping_deadline_ = mapping_deadline_.value_or(now() + longest_seconds);
    set_may_start_late(now() < *mapping_deadline_ && awaits_mapping());
    return !may_start_late();
  }

  bool shares_source() const {
    return !call().in_place || (call().op != Op::alltoall && call().op != Op::alltoallv);
  }
  bool shares_destination() const {
    return params_.two_shots || call().op == Op::allgather || call().op == Op::allgatherv;
  }

  // Pieces are as long as a tile allows, unless some warps would then have none.
  void divide_work() {
    constexpr std::uint64_t min_piece_bytes = kib;
    std::uint64_t sent = 0;
    std::uint64_t received = 0;
    for (const PeerTransfer& transfer : std::span(params_.transfers.peers, team().size())) {
      sent += params_.one_source ? 0 : transfer.sent_bytes;
      received += transfer.received_bytes;
    }
    const std::uint64_t bytes = std::max({sent, received, params_.transfers.longest_block});
    blocks_ =
        std::clamp<std::uint64_t>(bytes / (copy_warps * min_piece_bytes), 1, comm().blocks_for(0));
    const std::uint64_t piece_bytes = std::clamp<std::uint64_t>(
        bytes / blocks_ / copy_warps, min_piece_bytes, params_.dev_comm.tile_bytes);
    params_.piece_shift = std::bit_width(piece_bytes) - 1;
  }

  void enqueue() override {
    params_.completion_id = take_completion_id();
    params_.handshake.args.history_hash = comparable_history_hash();
    params_.dev_comm.halts = comm().halts(call());
    const ConstBytes send_bytes = send_range(params_.transfers, call().group);
    if (!shares_source()) {
      comm().log().debug(
          "source staged: in place, blocks would be overwritten before they are loaded");
      comm().expect_window_copy(send_bytes.size());
    } else {
      params_.source = comm().map_to_peers(send_bytes, "source", params_.completion_id);
    }
    if (shares_destination()) {
      params_.destination = comm().map_to_peers(recv_range(params_.transfers, call().group),
                                                "destination", params_.completion_id);
      params_.dev_comm.writes_to_peers = params_.dev_comm.is_written_by_peers =
          params_.destination.needed_slabs != unlimited;
    }
    launch_early(bulk_kernel(), params_, comm().copy_kernel_shape(blocks_));
  }

  BulkParams params_;
  std::uint32_t blocks_ = 1;
  std::optional<double> mapping_deadline_;
};

}  // namespace

std::unique_ptr<Task> make_packets(Team& team, Call& call, GpuCommunicator& comm, bool two_shots) {
  return std::make_unique<PacketTask>(team, call, comm, two_shots);
}

std::unique_ptr<Task> make_bulk(Team& team, Call& call, GpuCommunicator& comm, bool two_shots) {
  return std::make_unique<BulkTask>(team, call, comm, two_shots);
}

}  // namespace stretto::gpu
