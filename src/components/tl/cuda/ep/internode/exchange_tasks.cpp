// The dispatch and combine tasks of a team that spans nodes.
#include "components/tl/cuda/ep/intranode/exchange_tasks.h"

#include "base/hash.h"
#include "components/tl/cuda/ep/internode/round_limits.h"
#include "components/tl/cuda/ep/internode/routes.h"
#include "components/tl/cuda/ep/internode/team.h"

namespace stretto::gpu {
namespace {

// Extends an intranode task: its kernel runs between the two phases of the internode kernel.
template <class IntranodeTask, class IntranodeParams>
class InternodeTask : public IntranodeTask {
 protected:
  InternodeTask(Team& team, Call& call, InternodeCommunicator& internode_comm,
                Kernel<InternodeParams<IntranodeParams>> kernel)
      : IntranodeTask(team, call, internode_comm.comm()),
        internode_comm_(internode_comm),
        kernel_(kernel) {}

  void lay_out(std::uint32_t items, std::uint32_t rows_in_window) {
    const ep::RowFormat& row = this->details_.format;
    const ChunkFormat format{this->top_k_, items,
                             static_cast<std::uint32_t>(round_up(row.bytes, vector_bytes))};
    internode_ = {
        .format = format,
        .limits = round_limits(format, rows_in_window, internode_comm_.network().chunk_bytes(),
                               this->exchange_.dev_comm.half_window_bytes,
                               internode_comm_.network().relay_map()),
        .tokens = this->tokens_,
        .payload_bytes = static_cast<std::uint32_t>(row.payload_bytes())};
  }

  const Grouping& nodes() const { return internode_comm_.network().nodes(); }

 private:
  virtual IntranodeParams intranode_params() = 0;

  void enqueue_exchange(DeviceRoutes& intranode_routes, LaunchShape shape) final {
    auto& routes = static_cast<InternodeRoutes&>(intranode_routes);
    IntranodeParams intranode = intranode_params();
    // The receive phase synchronises with this node's ranks, which also ends the intranode part.
    intranode.exchange.sends_only = true;

    const std::uint32_t signature = intranode.exchange.dev_comm.signature;
    InternodeParams<IntranodeParams> call_params{intranode, internode_};
    call_params.intranode.exchange.dev_comm.use_tma = false;  // Chunks may be behind PCIe.
    call_params.intranode.exchange.dev_comm.writes_to_peers = false;
    call_params.internode.queues =
        internode_comm_.network().queue_params_for(routes.state(), signature);
    call_params.internode.routes = routes.all_routes();
    call_params.internode.offsets = routes.offsets();
    call_params.intranode.exchange.dev_comm.signature = hash_of(signature, "send phase");
    internode_comm_.network().channels().wake();
    this->launch(kernel_, call_params, shape);
    this->launch(IntranodeTask::kernel(), intranode, shape);

    call_params.internode.recv_phase = true;
    call_params.intranode.exchange.dev_comm.signature = hash_of(signature, "receive phase");
    routes.recv_phase_params = call_params;
    if (!this->exchange_.sends_only) {
      enqueue_receive(routes);
    }
  }

  void enqueue_receive(DeviceRoutes& routes) final {
    this->launch(kernel_,
                 std::get<InternodeParams<IntranodeParams>>(
                     static_cast<InternodeRoutes&>(routes).recv_phase_params),
                 this->comm().copy_kernel_shape(routes.blocks()));
  }

  InternodeCommunicator& internode_comm_;
  Kernel<InternodeParams<IntranodeParams>> kernel_;
  InternodeExchangeParams internode_{};
};

// An internode dispatch. A token's items are its scales.
class InternodeDispatchTask final : public InternodeTask<DispatchTask, DispatchParams> {
 public:
  InternodeDispatchTask(Team& team, Call& call, InternodeCommunicator& internode_comm)
      : InternodeTask(team, call, internode_comm, internode_dispatch_kernel()) {
    lay_out(details_.format.scale_items, 1);
  }

 private:
  DispatchParams intranode_params() override { return params(nodes()); }
};

// An internode combine. A token has the same items in the window as within a node, and a row for
// each of its ranks there.
class InternodeCombineTask final : public InternodeTask<CombineTask, CombineParams> {
 public:
  InternodeCombineTask(Team& team, Call& call, InternodeCommunicator& internode_comm)
      : InternodeTask(team, call, internode_comm, internode_combine_kernel()) {
    lay_out(exchange_.window.items_per_token, std::min(top_k_, nodes().largest()));
  }

 private:
  CombineParams intranode_params() override { return params(); }
};

}  // namespace

std::unique_ptr<Task> make_internode_dispatch(Team& team, Call& call,
                                              InternodeCommunicator& internode_comm) {
  return std::make_unique<InternodeDispatchTask>(team, call, internode_comm);
}

std::unique_ptr<Task> make_internode_combine(Team& team, Call& call,
                                             InternodeCommunicator& internode_comm) {
  return std::make_unique<InternodeCombineTask>(team, call, internode_comm);
}

}  // namespace stretto::gpu
