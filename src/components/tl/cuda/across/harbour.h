#pragma once

#include "components/tl/cuda/across/params.h"
#include "components/tl/cuda/binding.h"
#include "proxy/channels.h"

namespace stretto::gpu {

// What a rank holds for the calls of a team that spans nodes: a binding to the ranks of its own
// node, and docks with channels to the others.
class Harbour : NonMovable {
 public:
  // Blocks until every rank has called it, and throws on all or on none. A rank that cannot use its
  // GPU passes no device. Make it and destroy it with the device's context entered.
  Harbour(Team& team, Device* device, Postbox& postbox, const Settings& settings,
          const Logger& log);

  Binding& binding() { return *binding_; }
  const Geography& geography() const { return ferry_.geography; }
  std::uint32_t parcel_bytes() const { return ferry_.parcel_bytes; }
  std::size_t dock_bytes() const;

  FerryParams ferry_for(FarLedger* ledger, std::uint32_t signature) const;

  void report_faults();

 private:
  void prepare(Device& device, Postbox& postbox, const Settings& settings, const Logger& log);
  void allocate_docks(int ordinal);
  void report_deserters();
  void open_channels(bool ready, const Settings& settings);

  Team& team_;
  Team node_;
  FerryParams ferry_;
  std::unique_ptr<void, DestroyWith<cudaFreeHost>> pinned_docks_;
  std::optional<AddressRange> gpu_docks_;
  Stager::Block lanes_;
  std::optional<proxy::Channels> channels_;
  std::optional<Binding> binding_;
  std::optional<double> deserted_since_;
};

}  // namespace stretto::gpu
