// The flags of the fused matmul reduce-scatter.
#include "perf/family.h"

#include <array>

#include "build_config.h"
#include "perf/matmul/benchmark.h"
#include "perf/report.h"

namespace stretto::perf {
namespace {

constexpr std::array inputs{"fp8", "bf16"};
constexpr std::array scalings{"vector", "tensor", "none"};

// The matmul_reduce_scatter operation of ucc_perftest.
class MatmulFamily final : public Family {
 public:
  std::vector<std::string> operations() const override { return {"matmul_reduce_scatter"}; }

  void add_flags(Flags& flags) override {
    constexpr std::uint64_t most = 1 << 20;
    flags.number("--rows", m_, "M, the rows of A and of the whole result", 1, most);
    flags.number("--columns", n_, "N, the columns of B and of the result", 8, most);
    flags.number("--inner", k_, "K, each rank's part of the inner dimension", 8, most);
    flags.choice("--input", input_, "The type of A and B", {inputs.begin(), inputs.end()});
    flags.choice("--scales", scaling_, "A scale for each row of A and column of B, or each tensor",
                 {scalings.begin(), scalings.end()});
    flags.toggle("--fast-accumulation", fast_, "FP8: keep running sums in the tensor cores");
    flags.toggle("--graph", as_graph_, "Replay CUDA graphs");
  }

  std::vector<std::string> shared_flags(const std::string& /*operation*/) const override {
    return {"-o", "--seed"};
  }

  void validate(const Options& options) const override {
    const std::uint64_t unit = input_ == STRETTO_MATMUL_BFLOAT16 ? 8 : 16;
    require(options.memory == UCC_MEMORY_TYPE_CUDA, "{} needs -m cuda", options.operation);
    require(options.reduction == UCC_OP_SUM || options.reduction == UCC_OP_AVG,
            "{} takes -o sum or -o avg", options.operation);
    require(n_ % 8 == 0, "--columns is {}, but must be a multiple of 8", n_);
    require(k_ % unit == 0, "--inner is {}, but must be a multiple of {}", k_, unit);
  }

  void run(const Job& job) const override {
    print_field(job, "Collective", job.options().operation);
    print_placement(job);
    print_field(job, "Product",
                fmt::format("{} x {} x {} in {}, scales: {}{}", m_, n_, k_, inputs[input_],
                            scalings[scaling_], fast_ ? ", fast accumulation" : ""));
#ifdef HAVE_CUDA  // Without it no job with -m cuda starts.
    const auto scaling = static_cast<matmul::Scaling>(scaling_);
    matmul::run_benchmark(job,
                          {m_, n_, k_, static_cast<stretto_matmul_input_t>(input_), scaling,
                           scaling, job.options().reduction, fast_},
                          as_graph_);
#endif
  }

 private:
  std::uint64_t m_ = 512;
  std::uint64_t n_ = 768;
  std::uint64_t k_ = 1024;
  std::size_t input_ = 0;
  std::size_t scaling_ = 0;
  bool fast_ = false;
  bool as_graph_ = false;
};

}  // namespace

std::unique_ptr<Family> make_matmul_family() { return std::make_unique<MatmulFamily>(); }

}  // namespace stretto::perf
