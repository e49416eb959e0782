// Dispatch and combine on a team that spans nodes: the one-node kernel, between the two halves of
// the one that crosses.
#include "base/hash.h"
#include "components/tl/cuda/across/far_routes.h"
#include "components/tl/cuda/across/far_team.h"
#include "components/tl/cuda/exchange_tasks.h"

namespace stretto::gpu {
namespace {

// How many tokens with `rows` rows each fit `room`. It depends only on what ranks agree on.
std::uint64_t tokens_within(std::uint64_t room, const ParcelFormat& format, std::uint32_t rows,
                            std::string_view setting, std::uint32_t rooms_in_setting) {
  const std::uint64_t per_token = format.top_k * sizeof(SlotRecord) +
                                  format.items * sizeof(std::uint32_t) +
                                  std::uint64_t{rows} * format.row_stride;
  const std::uint64_t least = ParcelFormat::most_overhead + per_token;
  require(least <= room, "rows of {} bytes need a {} of at least {} between these nodes",
          format.row_stride, setting, rooms_in_setting * round_up(least, line_bytes));
  return (room - ParcelFormat::most_overhead) / per_token;
}

template <class NearTask, class NearParams>
class FarTask : public NearTask {
 protected:
  FarTask(Team& team, Call& call, Harbour& harbour, Kernel<FarParams<NearParams>> kernel)
      : NearTask(team, call, harbour.binding()), harbour_(harbour), kernel_(kernel) {}

  void lay_out(std::uint32_t items, std::uint32_t rows_in_window) {
    const ep::RowFormat& row = this->details_.format;
    const ParcelFormat format{this->top_k_, items,
                              static_cast<std::uint32_t>(round_up(row.bytes, vector_bytes))};
    const std::uint32_t berths = harbour_.geography().most_berths;
    const std::uint64_t berth_bytes =
        this->exchange_.fabric.half_window_bytes / berths / line_bytes * line_bytes;
    const std::uint64_t tokens = std::min(
        tokens_within(harbour_.parcel_bytes(), format, 1, "UCC_TL_CUDA_PARCEL_SIZE", 1),
        tokens_within(berth_bytes, format, rows_in_window, "UCC_TL_CUDA_WINDOW_SIZE", 2 * berths));
    crossing_ = {.format = format,
                 .tokens = this->tokens_,
                 .tokens_per_round = static_cast<std::uint32_t>(tokens),
                 .payload_bytes = static_cast<std::uint32_t>(row.payload_bytes()),
                 .berth_bytes = static_cast<std::uint32_t>(berth_bytes),
                 .rows_in_window = rows_in_window};
  }

 private:
  void enqueue_exchange(DeviceRoutes& near_routes, LaunchShape shape) final {
    auto& routes = static_cast<FarRoutes&>(near_routes);
    NearParams near = this->params();
    // The second half meets this node's ranks, and so ends their share too.
    near.exchange.sends_only = true;

    const std::uint32_t signature = near.exchange.fabric.signature;
    FarParams<NearParams> far{near, crossing_};
    far.near.exchange.fabric.bulk_copies = false;  // Parcels may be behind PCIe.
    far.near.exchange.fabric.writes_to_peers = false;
    far.crossing.ferry = harbour_.ferry_for(routes.ledger(), signature);
    far.crossing.routes = routes.all_routes();
    far.crossing.places = routes.places();
    far.near.exchange.fabric.signature = hash_of(signature, "first half");
    this->launch(kernel_, far, shape);
    this->launch(NearTask::kernel(), near, shape);

    far.crossing.second_half = true;
    far.near.exchange.fabric.signature = hash_of(signature, "second half");
    routes.second_half = far;
    if (!this->exchange_.sends_only) {
      enqueue_receive(routes);
    }
  }

  void enqueue_receive(DeviceRoutes& routes) final {
    this->launch(kernel_,
                 std::get<FarParams<NearParams>>(static_cast<FarRoutes&>(routes).second_half),
                 this->binding().mover_shape(routes.blocks()));
  }

  Harbour& harbour_;
  Kernel<FarParams<NearParams>> kernel_;
  CrossingParams crossing_{};
};

class FarDispatchTask final : public FarTask<DispatchTask, DispatchParams> {
 public:
  FarDispatchTask(Team& team, Call& call, Harbour& harbour)
      : FarTask(team, call, harbour, far_dispatch_kernel()) {
    lay_out(1 + details_.format.scale_items, 1);
  }
};

class FarCombineTask final : public FarTask<CombineTask, CombineParams> {
 public:
  FarCombineTask(Team& team, Call& call, Harbour& harbour)
      : FarTask(team, call, harbour, far_combine_kernel()) {
    lay_out(exchange_.window.items_per_token, exchange_.window.rows_per_token);
  }
};

}  // namespace

std::unique_ptr<Task> make_far_dispatch(Team& team, Call& call, Harbour& harbour) {
  return std::make_unique<FarDispatchTask>(team, call, harbour);
}

std::unique_ptr<Task> make_far_combine(Team& team, Call& call, Harbour& harbour) {
  return std::make_unique<FarCombineTask>(team, call, harbour);
}

}  // namespace stretto::gpu
