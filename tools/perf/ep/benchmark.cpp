#include "perf/ep/benchmark.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <thread>

#include "perf/ep/batch.h"
#include "perf/ep/network.h"
#include "perf/ep/stopwatch.h"
#include "perf/report.h"
#include "perf/statistics.h"

namespace stretto::perf::ep {
namespace {

// The measurements of one kind of work, with their statistics.
class Samples {
 public:
  void add(Measurement sample) {
    times_.push_back(sample.microseconds);
    late_ += sample.late ? 1 : 0;
  }

  const std::vector<double>& times() const { return times_; }
  double mean() const { return mean_of(times_); }
  double median() const { return median_of(times_); }
  double least() const { return *std::min_element(times_.begin(), times_.end()); }
  double greatest() const { return *std::max_element(times_.begin(), times_.end()); }
  std::size_t count() const { return times_.size(); }
  std::size_t late() const { return late_; }

 private:
  std::vector<double> times_;
  std::size_t late_ = 0;
};

// The benchmark of a dispatch or combine. It also times a plain copy and an empty interval, and
// between nodes plain messages, for comparison.
class Benchmark {
 public:
  Benchmark(const Job& job, const Workload& workload, Method method)
      : job_(job),
        workload_(workload),
        method_(method),
        plans_(workload.dispatches && method.with_plan),
        batch_(
            handles_of(job.member()), workload,
            {.type = job.options().memory,
             .allocator = job.options().library_memory ? Allocator::library : Allocator::ordinary,
             .stream = job.stream()}),
        stopwatch_(job.options().on_gpu() ? make_gpu_stopwatch(job) : make_host_stopwatch(job)) {}

  void measure() {
    job_.oob_barrier();  // Filling the buffers takes ranks unequally long.
    post(batch_.plan());
    batch_.verify_plan(job_.member().wait(batch_.plan().get()));
    call_ = workload_.dispatches ? batch_.dispatch() : batch_.combine();
    warm_up();

    const auto time_call = stopwatch_->prepare(work());
    const auto time_copy = stopwatch_->prepare(stopwatch_->copy());
    Work nothing{[] {}, {}, [] {}, method_.as_graph};
    const auto time_nothing = stopwatch_->prepare(nothing);
    const auto time_messages = prepare_plain_messages();
    time_call();  // A graph is uploaded at its first launch.
    // What is checked must be the work of the timed calls.
    batch_.load({});
    job_.oob_barrier();
    for (std::uint64_t iteration = 0; iteration < job_.options().iterations.value_or(30);
         ++iteration) {
      copies_.add(time_copy());
      idle_.add(time_nothing());
      if (plain_) {
        messages_.add(time_messages());
      }
      calls_.add(time_call());
    }
    if (job_.options().check) {
      batch_.verify((plans_ ? planned : input) | (workload_.dispatches ? dispatched : combined));
      batch_.verify_plan(UCC_OK);
      batch_.verify_traffic(call_, payload_bytes());
      if (plain_) {
        plain_->verify();
      }
    }
  }

  void report() {
    const auto gigabytes_per_second = [](double bytes, const Samples& samples) {
      return bytes / samples.median() / 1000;
    };
    const double copy_rate = gigabytes_per_second(total(stopwatch_->copied_bytes()), copies_);
    const double payload = total(received_tokens() * payload_bytes()) / job_.size();
    const double traffic = gigabytes_per_second(total(touched_bytes()), calls_);
    const stretto_ep_handle_info_t info = batch_.query();
    const double remote = total(info.remote_bytes) / job_.size();

    print_field(
        job_, "Algorithm",
        choice_of(call_.get()) + (plans_ ? ", after plan " + choice_of(batch_.plan().get()) : ""));
    print_field(job_, "Timing", stopwatch_->method() + (method_.as_graph ? ", in a graph" : ""));
    print_field(job_, "Iterations",
                fmt::format("{}, of which {} started late", calls_.count(), calls_.late()));
    print_field(job_, "Empty interval", fmt::format("{:.2f} us, not subtracted", idle_.median()));
    print_field(job_, "Copy rate", fmt::format("{:.1f} GB/s read plus written", copy_rate));
    print_field(job_, "Remote bytes per rank", fmt::format("{:.0f}", remote));
    if (plain_) {
      report_network(info.network_bytes);
    }
    print_field(job_, "Workspace on rank 0", fmt::format("{} bytes", info.workspace_bytes));
    print_field(job_, "Results", job_.options().check ? "checked" : "not checked");
    record_row(job_,
               perf::Row{.count = workload_.tokens[0],
                         .bytes = workload_.tokens[0] * payload_bytes(),
                         .microseconds = calls_.mean(),
                         .bus_bytes = remote,
                         .choice = choice_of(call_.get()),
                         .calls = calls_.times(),
                         .figures = {{"payload_gb_per_s", gigabytes_per_second(payload, calls_)},
                                     {"memory_gb_per_s", traffic},
                                     {"copy_gb_per_s", copy_rate}}});
    print_text(job_,
               fmt::format("\n{:>12}{:>12}{:>12}{:>12}{:>20}{:>14}{:>14}\n", "Tokens", "Median, us",
                           "min", "max", "Payload GB/s/rank", "Memory GB/s", "Of copy rate"));
    print_text(job_, fmt::format("{:>12}{:>12.2f}{:>12.2f}{:>12.2f}{:>20.2f}{:>14.1f}{:>13.1f}%\n",
                                 workload_.tokens[0], calls_.median(), calls_.least(),
                                 calls_.greatest(), gigabytes_per_second(payload, calls_), traffic,
                                 100 * traffic / copy_rate));
  }

 private:
  std::function<Measurement()> prepare_plain_messages() {
    if (workload_.node_count() == 1) {
      return {};
    }
    plain_.emplace(job_, batch_.reference(), payload_bytes());
    host_stopwatch_ = make_host_stopwatch(job_);
    auto time = host_stopwatch_->prepare(plain_->work());
    time();
    return time;
  }

  void report_network(std::uint64_t own_bytes) const {
    const double counted = total(own_bytes);
    const double least = total(plain_->bytes_sent());
    print_field(
        job_, "Network bytes",
        fmt::format("{:.0f}, and {:.0f} with one crossing per token and node", counted, least));
    print_field(
        job_, "Plain messages",
        fmt::format("{:.2f} us for the latter, {:.2f} GB/s; the call reaches {:.1f}% of that",
                    messages_.median(), least / messages_.median() / 1000,
                    100 * messages_.median() / calls_.median()));
  }

  void wait(const Request& request) const {
    launch::check(job_.member().wait(request.get()), job_.options().operation);
  }

  // Proxies need cores, and a GPU's time stamps do not depend on when the CPU looks.
  void wait_lightly(const Request& request) const {
    while (workload_.sums_by_node && ucc_collective_test(request.get()) == UCC_INPROGRESS) {
      std::this_thread::sleep_for(std::chrono::microseconds(500));
      ucc_context_progress(job_.member().context());
    }
    wait(request);
  }

  Work work() {
    if (plans_ && workload_.capacity_factor == exact) {
      return {.enqueue = [this] { post(batch_.plan()); },
              .proceed =
                  [this] {
                    wait(batch_.plan());
                    batch_.query();
                    post(call_);
                  },
              .finish = [this] { wait(call_); }};
    }
    std::vector<const Request*> requests{&call_};
    if (plans_) {
      requests.insert(requests.begin(), &batch_.plan());
    }
    const auto to_each = [requests](auto action) {
      return [requests, action] {
        for (const Request* request : requests) {
          action(*request);
        }
      };
    };
    return {.enqueue = to_each(post),
            .finish = to_each([this](const Request& request) { wait_lightly(request); }),
            .as_graph = method_.as_graph};
  }

  // Without the stopwatch, since first calls may load kernels or map memory.
  void warm_up() {
    const Work once = work();
    for (std::uint64_t iteration = 0;
         iteration < std::max<std::uint64_t>(job_.options().warmup.value_or(5), 1); ++iteration) {
      once.enqueue();
      if (once.proceed) {
        once.proceed();
      }
      once.finish();
      job_.barrier();
    }
  }

  std::size_t payload_bytes() const {
    return workload_.dispatches ? batch_.dispatch_payload() : batch_.combine_payload();
  }

  std::uint64_t received_tokens() const {
    const std::vector<std::int32_t>& tokens = batch_.reference().expected_recv().tokens_per_source;
    return std::accumulate(tokens.begin(), tokens.end(), std::uint64_t{0});
  }

  // Each byte of the call's rows and scales once, padding aside.
  std::uint64_t touched_bytes() const {
    const std::vector<Row>& rows = batch_.reference().expected_recv().rows;
    const std::uint64_t filled = std::count_if(
        rows.begin(), rows.end(), [](const Row& row) { return row.kind == Row::Kind::token; });
    const bool casts = workload_.dispatches && workload_.casts();
    const std::size_t token_bytes =
        casts ? workload_.hidden * bytes_per_element(workload_.datatype) : payload_bytes();
    return workload_.tokens[job_.rank()] * token_bytes + filled * payload_bytes();
  }

  double total(std::uint64_t mine) const {
    const std::vector<std::uint64_t> all = job_.gather(mine);
    return static_cast<double>(std::accumulate(all.begin(), all.end(), std::uint64_t{0}));
  }

  const Job& job_;
  const Workload& workload_;
  Method method_;
  bool plans_;
  Batch batch_;
  Request call_{nullptr, ucc_collective_finalize};
  std::unique_ptr<Stopwatch> stopwatch_;
  std::unique_ptr<Stopwatch> host_stopwatch_;
  std::optional<PlainMessages> plain_;
  Samples calls_;
  Samples messages_;
  Samples copies_;
  Samples idle_;
};

}  // namespace

void run_benchmark(const Job& job, const Workload& workload, Method method) {
  Benchmark benchmark(job, workload, method);
  benchmark.measure();
  benchmark.report();
}

}  // namespace stretto::perf::ep
