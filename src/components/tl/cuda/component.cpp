// tl/cuda: kernels that move data between GPUs, ordered on the caller's stream.
#include "base/clock.h"
#include "component/context.h"
#include "component/entry_point.h"
#include "components/tl/cuda/ep/internode/team.h"
#include "components/tl/cuda/proxy/proxy_device.h"
#include "components/tl/cuda/team.h"

namespace stretto::gpu {
namespace {

// tl/cuda's state for one context: its settings and the IPC handle exchange.
class CudaContext : public TransportContext {
 public:
  CudaContext(const Transport& transport, Context& context, const Logger& log)
      : transport_(transport), context_(context), settings_(context.config()), log_(log) {}

  std::vector<std::byte> address() const override {
    const std::uint64_t name = ipc_.name();
    return {bytes_of(name).begin(), bytes_of(name).end()};
  }

  void background_progress() override {
    // Polling takes a microsecond or two, which a short call would otherwise pay several times.
    constexpr double seconds_between_rounds = 250e-6;
    if (now() < next_round_) {
      return;
    }
    next_round_ = now() + seconds_between_rounds;
    // Mapping memory can block behind a call of the program that waits for the held stream.
    if (context_.on_progress_thread() && context_.device_memory().holds_a_stream()) {
      return;
    }
    try {
      ipc_.progress();
    } catch (const Error& error) {
      log_.warn("{}", error.what());
    }
  }

  void unmap_freed_memory() override { ipc_.unmap_freed_memory(); }
  bool awaits_unmapping() const override { return ipc_.awaits_unmapping(); }

  std::unique_ptr<proxy::Device> open_proxy_device() override {
    return gpu::open_proxy_device(current_device());
  }

  std::unique_ptr<TransportTeam> join(Team& team) override {
    if (team.shape().nodes > 1) {
      return std::make_unique<InternodeTeam>(team, ipc_, settings_, log_);
    }
    return std::make_unique<CudaTeam>(team, transport_, ipc_, settings_, log_);
  }

 private:
  const Transport& transport_;
  Context& context_;
  Settings settings_;
  Logger log_;
  IpcHandleExchange ipc_;
  double next_round_ = 0;
};

// The component's entry point, which lists its settings and algorithms.
class CudaTransport : public Transport {
 public:
  std::string_view name() const override { return "cuda"; }
  std::uint32_t score() const override { return 40; }

  std::vector<const Setting*> settings() const override {
    return {&sm_budget_setting,    &window_size_setting,      &windows_setting,
            &ring_size_setting,    &send_buffer_size_setting, &mappings_setting,
            &direct_size_setting,  &wait_timeout_setting,     &hopper_setting,
            &links_setting,        &chunk_size_setting,       &chunks_on_gpu_setting,
            &matmul_window_setting};
  }

  std::vector<const Algorithm*> algorithms() const override {
    std::vector<const Algorithm*> all;
    for (const Algorithm& algorithm : cuda_algorithms()) {
      all.push_back(&algorithm);
    }
    return all;
  }

  std::string default_tuning(const TeamShape& shape) const override {
    return default_cuda_tuning(shape);
  }

  bool serves(const TeamShape& shape) const override {
    return shape.max_per_node <= max_ranks && shape.size <= max_team_ranks;
  }

  std::unique_ptr<TransportContext> open(Context& context, const Logger& log) const override {
    return has_driver() ? std::make_unique<CudaContext>(*this, context, log) : nullptr;
  }
};

}  // namespace
}  // namespace stretto::gpu

STRETTO_COMPONENT(stretto::gpu::CudaTransport);
