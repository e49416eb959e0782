// tl/mlx5: alltoall between nodes, done by each node's ConnectX NIC. See docs/internals/mlx5.md.
#include <algorithm>

#include "base/clock.h"
#include "component/context.h"
#include "component/entry_point.h"
#include "component/registrar.h"
#include "component/staged_task.h"
#include "components/tl/mlx5/alltoall.h"
#include "components/tl/mlx5/gpu_buffers.h"
#include "components/tl/mlx5/nic_groups.h"
#include "config/core_settings.h"

namespace stretto::mlx5 {
namespace {

constexpr MemoryKinds memory_kinds = only(MemoryKind::host) | only(MemoryKind::cuda);
constexpr Algorithm transpose{Op::alltoall, "transpose",
                              "the NIC transposes blocks of messages up to 128 bytes",
                              memory_kinds};
constexpr Algorithm key_to_key{
    Op::alltoall, "key_to_key",
    "the NIC writes from a node's send buffers to another's receive buffers", memory_kinds};

// The NIC's longest message, which a rank's whole buffer may have to fit.
constexpr std::size_t longest_buffer = 1024 * mib;

// A team's side of tl/mlx5. With several NICs on a node it has two sets of leaders. One for each
// node posts the fewest WQEs, and one for each NIC has the most bandwidth.
class Mlx5Team final : public TransportTeam {
 public:
  Mlx5Team(Team& team, ContextResources& shared, const Logger& log)
      : team_(team), shared_(shared), log_(log), by_node_(team.nodes(), shared) {}

  // A call that suits the NIC never reaches a sub-team, which would only take more queues.
  bool needs_preparing() const override { return !team_.is_subteam(); }

  Steps prepare() override {
    std::optional<Grouping> groups;
    if (shared_.settings.all_nics_message != unlimited) {
      co_await group_by_nic(team_, shared_, groups);
    }
    co_await set_up_offload(team_, by_node_);
    if (by_node_.tested && by_node_.leader) {
      log_.info("the self-test passed on {}", by_node_.leader->describe());
      by_node_.leader->leave_device_memory();
    }
    if (by_node_.tested && groups) {
      co_await set_up_by_nic(*groups);
    }
  }

  bool supports(const Algorithm& algorithm, const Call& call) const override {
    if (call.memory != MemoryKind::host && team_.context().memory_components().empty()) {
      return false;
    }
    // Calls are numbered in post order, which all ranks share only in ordering domain 0.
    return by_node_.tested && call.domain == 0 &&
           message_of(call) <= shared_.settings.largest_message &&
           call.dst.size() <= longest_buffer &&
           (uses_all_nics(algorithm, call) || plan_for(by_node_, algorithm, call).has_value());
  }

  std::unique_ptr<Task> make_task(const Algorithm& algorithm, Call& call) override {
    OffloadResources& offload = uses_all_nics(algorithm, call) ? *by_nic_ : by_node_;
    if (call.memory != MemoryKind::host && !call.details) {
      return make_gpu_task(offload, call);
    }
    return std::make_unique<AlltoallTask>(team_, call, offload,
                                          *plan_for(offload, algorithm, call));
  }

 private:
  // The core follows the stream, and comes back with the twin, which its details mark. A rank whose
  // buffers the NIC cannot reach gives it pinned copies, and its peers cannot tell.
  std::unique_ptr<Task> make_gpu_task(OffloadResources& offload, Call& call) {
    std::unique_ptr<Call> twin = copy_of_call(call, call.memory);
    twin->bound_to = this;
    twin->details = message_of(call) != 0 ? try_to_register(offload, call) : nullptr;
    const StagedBuffers buffers =
        twin->details ? StagedBuffers::callers_own : StagedBuffers::pinned_copies;
    if (!twin->details) {
      twin->details = std::make_unique<GpuBuffers>();
    }
    return make_staged_task(team_, call, std::move(twin), buffers);
  }

  std::unique_ptr<GpuBuffers> try_to_register(OffloadResources& offload, const Call& call) {
    try {
      return register_gpu_buffers(team_.context(), offload, call);
    } catch (const Error& error) {
      if (!std::exchange(has_staged_, true)) {
        log_.info("GPU buffers are staged through pinned host memory: {}", error.what());
      }
      return nullptr;
    }
  }

  // Some fabrics connect only the NICs of one rail. Finding that out takes seconds, so later teams
  // do not try again.
  Steps set_up_by_nic(const Grouping& groups) {
    OffloadResources& offload = by_nic_.emplace(groups, shared_);
    try {
      co_await set_up_offload(team_, offload);
    } catch (const Error& error) {
      team_.check();
      log_.warn("each node uses only one NIC, as with UCC_TL_MLX5_ALL_NICS_SIZE=inf: {}",
                error.what());
    }
    if (!offload.tested) {
      shared_.all_nics_have_failed = true;
      by_nic_.reset();
    } else if (offload.leader) {
      log_.info("one of {} leaders from {} bytes on: {}", groups.count(), all_nics_message(),
                offload.leader->describe());
      offload.leader->leave_device_memory();
    }
  }

  // By the model's clock, sending 8 KiB takes as long as posting the WQEs for one more leader.
  std::size_t all_nics_message() const {
    const std::size_t pairs = std::size_t{by_node_.nodes.largest()} * by_nic_->nodes.largest();
    return shared_.settings.all_nics_message != 0 ? shared_.settings.all_nics_message
                                                  : divide_up(8 * kib, pairs);
  }

  bool uses_all_nics(const Algorithm& algorithm, const Call& call) const {
    return by_nic_ && message_of(call) >= all_nics_message() && plan_for(*by_nic_, algorithm, call);
  }

  std::size_t message_of(const Call& call) const { return call.dst.size() / team_.size(); }

  std::optional<Plan> plan_for(const OffloadResources& offload, const Algorithm& algorithm,
                               const Call& call) const {
    return &algorithm == &transpose ? Plan::transposing(offload.node_layout, message_of(call),
                                                        offload.capabilities.transpose)
                                    : Plan::key_to_key(offload.node_layout, message_of(call));
  }

  Team& team_;
  ContextResources& shared_;
  const Logger& log_;
  bool has_staged_ = false;
  OffloadResources by_node_;
  std::optional<OffloadResources> by_nic_;
};

// UCC_NET_DEVICES may name only devices of other kinds, for tl/ucp, and then says nothing of NICs.
Settings settings_of(const Config& config) {
  Settings settings(config);
  const std::string& for_all = config.get(stretto::settings::net_devices);
  const NicList found;
  if (settings.devices.empty() && std::ranges::any_of(found.nics, [&](const ibv_device* nic) {
        return for_all.find(nic->name) != std::string::npos;
      })) {
    settings.devices = for_all;
  }
  return settings;
}

// A context's side of tl/mlx5.
class Mlx5Context final : public TransportContext, public Registrar {
 public:
  Mlx5Context(Context& context, Logger log)
      : context_(context), shared_(context, settings_of(context.config())), log_(std::move(log)) {}

  std::unique_ptr<TransportTeam> join(Team& team) override {
    return std::make_unique<Mlx5Team>(team, shared_, log_);
  }

  std::shared_ptr<void> register_memory(Bytes range, MemoryKind /*kind*/) override {
    return shared_.memory.add_mapping(range);
  }

  void background_progress() override {
    constexpr double seconds_between_checks = 0.01;
    // A driver call can block behind one of the program's that waits for the held stream.
    if (roughly_now() >= next_check_ &&
        !(context_.on_progress_thread() && context_.device_memory().holds_a_stream())) {
      next_check_ = roughly_now() + seconds_between_checks;
      unmap_freed_memory();
    }
  }

  void unmap_freed_memory() override { shared_.memory.forget_freed_gpu_memory(); }

 private:
  Context& context_;
  ContextResources shared_;
  Logger log_;
  double next_check_ = 0;
};

// The component: its algorithms, settings and default selection.
class Mlx5Transport final : public Transport {
 public:
  std::string_view name() const override { return "mlx5"; }
  std::vector<const Setting*> settings() const override { return Settings::declared(); }
  std::uint32_t score() const override { return 1; }
  std::vector<const Algorithm*> algorithms() const override { return {&key_to_key, &transpose}; }
  // What `transpose` declines falls to the first in the list.
  std::string default_tuning(const TeamShape& /*shape*/) const override {
    return "alltoall:@transpose";
  }
  bool serves(const TeamShape& shape) const override { return shape.nodes > 1; }

  // It has never run on hardware, so it leaves the NIC alone unless the user asks for it.
  std::unique_ptr<TransportContext> open(Context& context, const Logger& log) const override {
    if (!context.is_enabled_by_tune(*this) || NicList().nics.empty()) {
      return nullptr;
    }
    if (const char* unavailable_reason = UnmapEvents::unavailable_reason()) {
      log.info("registrations are not kept, for want of UCX's memory events: {}",
               unavailable_reason);
    }
    return std::make_unique<Mlx5Context>(context, log);
  }
};

}  // namespace
}  // namespace stretto::mlx5

STRETTO_COMPONENT(stretto::mlx5::Mlx5Transport);
