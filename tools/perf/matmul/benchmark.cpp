#include "perf/matmul/benchmark.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "perf/ep/stopwatch.h"
#include "perf/matmul/unfused.h"
#include "perf/report.h"
#include "perf/statistics.h"

namespace stretto::perf::matmul {
namespace {

// One of the variants that are timed in every iteration.
struct Variant {
  std::string_view name;
  ep::Work work;
  std::function<ep::Measurement()> run = {};
  std::vector<double> times = {};

  double median() const { return median_of(times); }
};

// The benchmark of the fused matmul against its unfused parts.
class Benchmark {
 public:
  Benchmark(const Job& job, const Problem& problem, bool as_graph)
      : job_(job),
        problem_(problem),
        matmul_(problem, job.rank(), job.size(), job.stream()),
        unfused_(job, problem, matmul_.args()),
        timeline_(job, sizeof(stretto_matmul_timeline_t), /*from_library=*/false),
        stopwatch_(ep::make_gpu_stopwatch(job)),
        copy_{"Copy", stopwatch_->copy()},
        bare_{"Bare GEMMs", {[this] { unfused_.multiply(); }, {}, [] {}, as_graph}},
        pair_{"GEMM, reduce_scatter",
              {[this] {
                 unfused_.multiply();
                 unfused_.reduce_scatter();
               },
               {},
               [this] { unfused_.wait(); },
               as_graph}},
        fused_{"Fused", work_of(request_, as_graph)} {}

  void measure() {
    matmul_.load(job_.options().seed);
    warm_up();
    const std::array variants{&copy_, &bare_, &pair_, &fused_};
    for (Variant* variant : variants) {
      variant->run = stopwatch_->prepare(variant->work);
      variant->run();  // A graph is uploaded at its first launch.
      if (variant == &pair_ && job_.options().check && unfused_.is_exact()) {
        matmul_.verify();
      }
    }
    for (std::uint64_t iteration = 0; iteration < job_.options().iterations.value_or(20);
         ++iteration) {
      for (Variant* variant : variants) {
        matmul_.poison_output();
        variant->times.push_back(variant->run().microseconds);
      }
    }
    if (job_.options().check) {
      const std::vector<double> errors = job_.gather(matmul_.verify());
      worst_error_ = *std::max_element(errors.begin(), errors.end());
    }
    // A timeline costs a launch, so the timed calls have none.
    const auto run_with_timeline =
        stopwatch_->prepare(work_of(with_timeline_, fused_.work.as_graph));
    run_with_timeline();
    run_with_timeline();
  }

  void report() const {
    // Ranks on one GPU share its copy rate, and only one of them copies.
    const std::vector<std::uint64_t> copied = job_.gather(stopwatch_->copied_bytes());
    const double bytes_per_us = std::accumulate(copied.begin(), copied.end(), 0.0) / copy_.median();
    const std::uint64_t bytes = problem_.m * problem_.n * sizeof(std::uint16_t);
    // The sum reads every rank's product, and writes the result.
    const double bound =
        bare_.median() + static_cast<double>((job_.size() + 1) * bytes) / bytes_per_us;

    print_field(job_, "Algorithm", choice_of(request_.get()));
    print_field(job_, "Timing",
                stopwatch_->method() + (fused_.work.as_graph ? ", in a graph" : ""));
    print_field(job_, "Copy rate",
                fmt::format("{:.1f} GB/s read plus written", bytes_per_us / 1000));
    print_field(job_, "Results",
                worst_error_ ? fmt::format("checked; the worst error is {:.0f}% of the tolerance",
                                           100 * *worst_error_)
                             : "not checked");
    print_times(bound);
    print_timelines();
    record_row(job_, {.count = problem_.m * problem_.n,
                      .bytes = bytes,
                      .microseconds = mean_of(fused_.times),
                      .bus_bytes = static_cast<double>(bytes) * (job_.size() - 1) / job_.size(),
                      .choice = choice_of(request_.get()),
                      .calls = fused_.times,
                      .figures = {{"unfused_us", pair_.median()},
                                  {"bare_gemms_us", bare_.median()},
                                  {"gemms_and_sum_us", bound},
                                  {"copy_gb_per_s", bytes_per_us / 1000}}});
  }

 private:
  ucc_coll_req_h init(stretto_matmul_timeline_t* timeline) const {
    CheckedMatmul::Args args = matmul_.args();
    args.timeline = timeline;
    ucc_coll_req_h request = nullptr;
    launch::check(stretto_matmul_reduce_scatter_init(&args, &request, job_.member().team()),
                  "the matmul");
    return request;
  }

  ep::Work work_of(const Request& request, bool as_graph) const {
    return {[&request] { launch::check(ucc_collective_post(request.get()), "the matmul"); },
            {},
            [this, &request] { launch::check(job_.member().wait(request.get()), "the matmul"); },
            as_graph};
  }

  // Without the stopwatch, since first calls may load kernels or map memory.
  void warm_up() const {
    for (std::uint64_t iteration = 0;
         iteration < std::max<std::uint64_t>(job_.options().warmup.value_or(3), 1); ++iteration) {
      for (const Variant* variant : {&pair_, &fused_}) {
        variant->work.enqueue();
        variant->work.finish();
        job_.synchronize();
        job_.barrier();
      }
    }
  }

  void print_times(double bound) const {
    std::string text = fmt::format("\n{:<26}{:>12}{:>12}{:>12}{:>14}\n", "", "Median, us", "min",
                                   "max", "Fused / this");
    for (const Variant* variant : {&fused_, &pair_, &bare_}) {
      const auto [least, most] = std::minmax_element(variant->times.begin(), variant->times.end());
      text += fmt::format("{:<26}{:>12.1f}{:>12.1f}{:>12.1f}{:>14.3f}\n", variant->name,
                          variant->median(), *least, *most, fused_.median() / variant->median());
    }
    print_text(job_, text + fmt::format("{:<26}{:>12.1f}{:>38.3f}\n", "Bare GEMMs, sum's bytes",
                                        bound, fused_.median() / bound));
  }

  void print_timelines() const {
    const auto timelines = job_.gather(timeline_.contents<stretto_matmul_timeline_t>()[0]);
    std::string text = fmt::format(
        "\nThe last fused call, in {} round(s), in us from its beginning:\n"
        "{:>6}{:>30}{:>18}{:>20}{:>10}\n",
        timelines[0].rounds, "Rank", "Peers' chunks all delivered", "Last GEMM ended",
        "All chunks arrived", "Summed");
    for (Rank rank = 0; rank < job_.size(); ++rank) {
      const stretto_matmul_timeline_t& times = timelines[rank];
      const auto since = [&](std::uint64_t time) {
        return 1e-3 * static_cast<double>(time - times.begun);
      };
      text +=
          fmt::format("{:>6}{:>30.1f}{:>18.1f}{:>20.1f}{:>10.1f}\n", rank, since(times.delivered),
                      since(times.computed), since(times.arrived), since(times.summed));
    }
    print_text(job_, text);
  }

  const Job& job_;
  const Problem& problem_;
  CheckedMatmul matmul_;
  Unfused unfused_;
  Buffer timeline_;
  Request request_{init(nullptr), ucc_collective_finalize};
  Request with_timeline_{init(timeline_.data<stretto_matmul_timeline_t>()),
                         ucc_collective_finalize};
  std::unique_ptr<ep::Stopwatch> stopwatch_;
  Variant copy_;
  Variant bare_;
  Variant pair_;
  Variant fused_;
  std::optional<double> worst_error_;
};

}  // namespace

void run_benchmark(const Job& job, const Problem& problem, bool as_graph) {
  Benchmark benchmark(job, problem, as_graph);
  benchmark.measure();
  benchmark.report();
}

}  // namespace stretto::perf::matmul
