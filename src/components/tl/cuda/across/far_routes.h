#pragma once

#include <variant>

#include "components/tl/cuda/across/harbour.h"
#include "components/tl/cuda/routes.h"

namespace stretto::gpu {

// The memory of a handle whose team spans nodes. Its route table is that of this node's share.
class FarRoutes final : public DeviceRoutes {
 public:
  FarRoutes(Harbour& harbour, const ep::Handle& handle)
      : DeviceRoutes(harbour.binding(), handle),
        harbour_(harbour),
        slots_(handle.plan.routing.num_tokens * handle.plan.routing.top_k) {
    const std::size_t places = harbour.geography().exits() * (handle.plan.routing.num_tokens + 1);
    ledger_ = reinterpret_cast<FarLedger*>(
        take_memory(sizeof(FarLedger) + slots_ * sizeof(Route) + places * sizeof(std::uint32_t)));
  }

  void describe(stretto_ep_handle_info_t& info) const override {
    DeviceRoutes::describe(info);
    if (binding_.failure()) {
      return;
    }
    info.workspace_bytes += harbour_.dock_bytes();
    if (moved_rows) {
      FarLedger copy{};
      read(bytes_of(copy), ledger());
      info.remote_bytes += copy.remote_bytes;
      info.network_bytes = copy.network_bytes;
    }
  }

  FarLedger* ledger() const { return ledger_; }
  Route* all_routes() const { return reinterpret_cast<Route*>(ledger() + 1); }
  std::uint32_t* places() const { return reinterpret_cast<std::uint32_t*>(all_routes() + slots_); }

  // What a SEND leaves for its RECEIVE to launch.
  std::variant<FarParams<DispatchParams>, FarParams<CombineParams>> second_half;

 private:
  const Harbour& harbour_;
  std::size_t slots_;
  FarLedger* ledger_;
};

}  // namespace stretto::gpu
