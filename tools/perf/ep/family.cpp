// The flags of the dispatch and combine operations.
#include "perf/family.h"

#include <array>

#include "perf/ep/benchmark.h"
#include "perf/ep/network.h"
#include "perf/report.h"

namespace stretto::perf {
namespace {

struct Payload {
  const char* name;
  ucc_datatype_t datatype;
  stretto_ep_cast_t cast = STRETTO_EP_CAST_NONE;
};

constexpr auto payloads = std::to_array<Payload>({
    {"bf16", UCC_DT_BFLOAT16},
    {"fp16", UCC_DT_FLOAT16},
    {"fp32", UCC_DT_FLOAT32},
    {"fp8", UCC_DT_UINT8},
    {"cast", UCC_DT_BFLOAT16, STRETTO_EP_CAST_FP8},
    {"cast-pow2", UCC_DT_BFLOAT16, STRETTO_EP_CAST_FP8_POW2},
    {"cast-ue8m0", UCC_DT_BFLOAT16, STRETTO_EP_CAST_FP8_UE8M0},
});

constexpr std::array layouts{"by-rank", "by-expert", "slabs"};
constexpr std::array sizings{"capacity", "exact"};

// Enough to show that rows past N cost nothing, without the memory of the worst case.
constexpr double spare_capacity = 1.125;

// The dispatch and combine operations of ucc_perftest.
class EpFamily final : public Family {
 public:
  std::vector<std::string> operations() const override { return {"dispatch", "combine"}; }

  void add_flags(Flags& flags) override {
    std::vector<std::string> payload_names;
    for (const Payload& payload : payloads) {
      payload_names.emplace_back(payload.name);
    }
    flags.number("--tokens", tokens_, "Tokens on each rank", 1, 1 << 22);
    flags.number("--hidden", hidden_, "Elements in a row", 1, 1 << 20);
    flags.number("--top-k", top_k_, "Experts of each token", 1, 32);
    flags.number("--experts", experts_,
                 "Experts in all; 0 for 256, rounded up to a multiple of the ranks", 0, 1 << 16);
    flags.real("--skew", skew_, "Pick expert E * u^(1 + skew) for a uniform u", 0, 16);
    flags.choice("--layout", layout_, "How received rows are arranged",
                 {layouts.begin(), layouts.end()});
    flags.number("--alignment", alignment_, "Pad each expert's rows to a multiple of this", 1,
                 1 << 14);
    flags.choice("--payload", payload_,
                 "Rows; fp8 is cast beforehand and has a scale per 128 channels, and the casts are "
                 "from bf16 on the way",
                 payload_names);
    flags.choice("--sizing", sizing_, "With exact, the CPU waits for the plan's counts",
                 {sizings.begin(), sizings.end()});
    flags.number("--sms", sm_budget_, "SMs for each rank; 0 for the library's default", 0, 1024);
    flags.toggle("--column-major-scales", column_major_, "Dispatch: write scales column by column");
    flags.toggle("--reuse-plan", reuse_plan_,
                 "Dispatch: leave the plan out, as a backward pass does");
    flags.toggle("--weighted", weighted_, "Combine: scale rows by the router's weights");
    flags.toggle("--graph", as_graph_, "Replay a CUDA graph");
  }

  std::vector<std::string> shared_flags(const std::string& /*operation*/) const override {
    return {"--seed"};
  }

  void validate(const Options& options) const override {
    const ep::Workload workload = make_workload(options);
    require(options.memory == UCC_MEMORY_TYPE_HOST || options.memory == UCC_MEMORY_TYPE_CUDA,
            "{} takes -m host or -m cuda", options.operation);
    require(experts_ % options.ranks == 0,
            "--experts is {}, but must be a multiple of the {} ranks", experts_, options.ranks);
    require(top_k_ <= workload.experts(), "--top-k is {}, but there are only {} experts", top_k_,
            workload.experts());
    require(workload.capacity_factor != ep::exact || workload.layout != STRETTO_EP_LAYOUT_SLABS,
            "--layout slabs needs --sizing capacity");
    require(!as_graph_ || (options.on_gpu() && workload.capacity_factor != ep::exact),
            "--graph needs -m cuda and --sizing capacity");
    require(alignment_ == 1 || !workload.by_rank(),
            "--alignment needs --layout by-expert or slabs");
    require(!weighted_ || (workload.combines && !workload.by_rank()),
            "--weighted needs -c combine, with --layout by-expert or slabs");
    require(!reuse_plan_ || workload.dispatches, "--reuse-plan needs -c dispatch");
    require(!column_major_ || workload.received_scales() != 0,
            "--column-major-scales needs a --payload with scales");
    require(workload.dispatches || workload.received_scales() == 0,
            "combine takes --payload bf16, fp16 or fp32, not {}", payloads[payload_].name);
  }

  void run(const Job& job) const override {
    ep::Workload workload = make_workload(job.options());
    workload.nodes = ep::find_nodes(job);
    workload.sums_by_node = job.options().on_gpu() && workload.node_count() > 1;
    print_field(job, "Collective", job.options().operation);
    print_field(job, "Memory type", job.options().on_gpu() ? "cuda" : "host");
    print_placement(job);
    print_field(job, "Payload",
                fmt::format("{}, hidden {}{}", payloads[payload_].name, hidden_,
                            weighted_ ? ", weighted" : ""));
    print_field(job, "Routing",
                fmt::format("top-{} of {} experts, skew {}", top_k_, workload.experts(), skew_));
    print_field(
        job, "Layout",
        fmt::format("{}, alignment {}, {} sizing", layouts[layout_], alignment_, sizings[sizing_]));
    if (job.options().on_gpu()) {
      print_field(job, "SM budget", sm_budget_ == 0 ? "default" : std::to_string(sm_budget_));
    }
    ep::run_benchmark(job, workload, {.with_plan = !reuse_plan_, .as_graph = as_graph_});
  }

 private:
  ep::Workload make_workload(const Options& options) const {
    const Payload& payload = payloads[payload_];
    const bool dispatches = options.operation == "dispatch";
    return {
        .tokens = std::vector(options.ranks, tokens_),
        .seed = options.seed,
        .top_k = static_cast<std::uint32_t>(top_k_),
        .local_experts =
            static_cast<std::uint32_t>(divide_up(experts_ == 0 ? 256 : experts_, options.ranks)),
        .skew = skew_,
        .layout = static_cast<stretto_ep_layout_t>(layout_),
        .alignment = static_cast<std::uint32_t>(alignment_),
        .capacity_factor =
            sizings[sizing_] == std::string_view("exact") ? ep::exact : spare_capacity,
        .max_tokens = tokens_,
        .sm_budget = static_cast<std::uint32_t>(sm_budget_),
        .extras = ep::Extras::usual,
        .hidden = hidden_,
        .dispatches = dispatches,
        .datatype = payload.datatype,
        .cast = payload.cast,
        .scales_per_row = static_cast<std::uint32_t>(
            payload.datatype == UCC_DT_UINT8 ? divide_up(hidden_, 128) : 0),
        .recv_scale_order = column_major_ ? ep::ScaleOrder::columns : ep::ScaleOrder::rows,
        .combines = !dispatches,
        .combine_type = payload.datatype,
        .weighted = weighted_,
    };
  }

  std::uint64_t tokens_ = 128;
  std::uint64_t hidden_ = 7168;
  std::uint64_t top_k_ = 8;
  std::uint64_t experts_ = 0;
  double skew_ = 0;
  std::size_t layout_ = 0;
  std::uint64_t alignment_ = 1;
  std::size_t payload_ = 0;
  std::size_t sizing_ = 0;
  std::uint64_t sm_budget_ = 0;
  bool column_major_ = false;
  bool reuse_plan_ = false;
  bool weighted_ = false;
  bool as_graph_ = false;
};

}  // namespace

std::unique_ptr<Family> make_ep_family() { return std::make_unique<EpFamily>(); }

}  // namespace stretto::perf
