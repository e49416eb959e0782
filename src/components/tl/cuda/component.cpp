// tl/cuda: kernels that move data between the GPUs of one node, ordered on the caller's stream.
#include "components/tl/cuda/team.h"
#include "core/context.h"
#include "core/entry_point.h"

namespace stretto::gpu {
namespace {

constexpr MemoryKinds on_gpu = only(MemoryKind::cuda);

constexpr auto cuda_algorithms = std::to_array<CudaAlgorithm>({
    {{Op::alltoall, "push", "each rank writes its blocks to their places, or to a window",
      on_gpu | only(MemoryKind::cuda_managed)}},
    {{Op::count, "tally", "one block counts", on_gpu}},
    {{Op::plan, "throughput", "the SM budget sorts the tokens", on_gpu}},
    {{Op::plan, "low_latency", "one block sorts the tokens", on_gpu}, true},
    {{Op::dispatch, "throughput", "each token is loaded once and stored to its ranks", on_gpu}},
    {{Op::dispatch, "low_latency", "the same; in a graph it meets its peers during the plan",
      on_gpu},
     true},
    {{Op::combine, "pull", "a token's home loads one row from each of its ranks", on_gpu}},
});

class CudaContext : public TransportContext {
 public:
  CudaContext(const Config& config, const Logger& log) : settings_(config), log_(log) {}

  std::vector<std::byte> address() const override {
    const std::uint64_t name = postbox_.name();
    return {bytes_of(name).begin(), bytes_of(name).end()};
  }

  void tend() override {
    try {
      postbox_.pump();
    } catch (const Error& error) {
      log_.warn("{}", error.what());
    }
  }

  std::unique_ptr<TransportTeam> join(Team& team) override {
    return std::make_unique<CudaTeam>(team, postbox_, settings_, log_);
  }

 private:
  Settings settings_;
  Logger log_;
  Postbox postbox_;
};

class CudaTransport : public Transport {
 public:
  std::string_view name() const override { return "cuda"; }
  std::uint32_t score() const override { return 40; }

  std::vector<const Setting*> settings() const override {
    return {&sm_budget_setting, &window_size_setting, &wait_timeout_setting, &hopper_setting};
  }

  std::vector<const Algorithm*> algorithms() const override {
    std::vector<const Algorithm*> all;
    for (const Algorithm& algorithm : cuda_algorithms) {
      all.push_back(&algorithm);
    }
    return all;
  }

  std::string default_tuning(const TeamShape& /*shape*/) const override {
    return "plan,dispatch:0-513:@low_latency";
  }

  bool serves(const TeamShape& shape) const override {
    return shape.nodes == 1 && shape.size <= most_ranks;
  }

  std::unique_ptr<TransportContext> open(Context& context, const Logger& log) const override {
    return has_driver() ? std::make_unique<CudaContext>(context.config(), log) : nullptr;
  }
};

}  // namespace
}  // namespace stretto::gpu

STRETTO_COMPONENT(stretto::gpu::CudaTransport);
