// The operation `compare`: several collectives in one launch, timed beside other libraries.
#include <algorithm>
#include <climits>

#include "base/clock.h"
#include "base/text.h"
#include "core/registry.h"
#include "memory/kind.h"
#include "perf/collective.h"
#include "perf/family.h"
#include "perf/statistics.h"

namespace stretto::perf {
namespace {

constexpr std::size_t rounds = 7;
constexpr double microseconds_per_round = 3000;
constexpr double fewest_calls = 2;
constexpr double most_calls = 500;

// One of the libraries that are timed.
struct Library {
  std::string name;
  std::unique_ptr<Peer> peer;  // Null for Stretto.
};

// Whether a call on GPU memory passes through the host. tl/hier stages its step between nodes.
bool is_staged(Op op, MemoryKind memory, std::string_view choice) {
  for (const KnownTransport& known : Registry::instance().transports()) {
    for (const Algorithm* algorithm : known.transport.algorithms()) {
      if (algorithm->op == op && (algorithm->memory & only(memory)) != 0 &&
          choice == fmt::format("tl/{} {}", known.transport.name(), algorithm->name)) {
        return known.transport.name() == "hier";
      }
    }
  }
  return true;
}

// One collective at one size, for all libraries on the same buffers.
class Comparison {
 public:
  Comparison(const Job& job, std::span<const Library> libraries, Op op, std::uint64_t count)
      : job_(job),
        libraries_(libraries),
        op_(op),
        traffic_(job.size(), count),
        collective_(job, op, traffic_, /*replayed=*/0),
        times_(libraries.size()) {}

  // Each round starts with another library.
  void measure() {
    std::vector<std::uint64_t> calls(libraries_.size());
    std::ranges::transform(libraries_, calls.begin(),
                           [this](const Library& library) { return warm_up(library); });
    for (std::size_t round = 0; round < rounds; ++round) {
      for (std::size_t turn = 0; turn < libraries_.size(); ++turn) {
        const std::size_t place = (round + turn) % libraries_.size();
        times_[place].push_back(time(libraries_[place], calls[place]));
      }
    }
  }

  void check() {
    for (const Library& library : libraries_) {
      collective_.use(library.peer.get());
      try {
        collective_.check(traffic_.count());
      } catch (const Error& error) {
        fail(UCC_ERR_NO_MESSAGE, "{}'s {} of {} bytes: {}", library.name, name_of(op_), bytes(),
             error.what());
      }
    }
  }

  void report() const {
    Row row = collective_.describe();
    row.operation = name_of(op_);
    row.count = collective_.extent();
    row.bytes = bytes();
    row.calls = times_[0];
    row.microseconds = mean_of(times_[0]);
    std::string line = fmt::format("{:<16}{:>12}", row.operation, row.bytes);
    for (std::size_t place = 0; place < libraries_.size(); ++place) {
      line += fmt::format("{:>14.2f}", median_of(times_[place]));
      if (place > 0) {
        row.figures.emplace_back(lower(libraries_[place].name) + "_us", median_of(times_[place]));
      }
    }
    const Options& options = job_.options();
    const bool staged = options.on_gpu() && is_staged(op_, MemoryKind(options.memory), row.choice);
    row.figures.emplace_back("staged", staged);
    record_row(job_, row);
    print_text(job_, fmt::format("{}  {}{}\n", line, row.choice, staged ? ", staged" : ""));
  }

 private:
  std::uint64_t bytes() const { return collective_.extent() * sizeof(float); }

  // Returns how many calls fill a round. The first may connect ranks or map buffers.
  std::uint64_t warm_up(const Library& library) {
    const Options& options = job_.options();
    time(library, std::max<std::uint64_t>(options.warmup.value_or(2), 1));
    if (options.iterations) {
      return *options.iterations;
    }
    return static_cast<std::uint64_t>(
        std::clamp(microseconds_per_round / time(library, 3), fewest_calls, most_calls));
  }

  // The mean microseconds of calls back to back, on the slowest rank. Ranks leave the OOB far
  // apart, and so meet again in a barrier.
  double time(const Library& library, std::uint64_t calls) {
    collective_.use(library.peer.get());
    job_.barrier();
    const double start = now();
    for (std::uint64_t call = 0; call < calls; ++call) {
      collective_.call();
    }
    return std::ranges::max(job_.gather(1e6 * (now() - start) / static_cast<double>(calls)));
  }

  const Job& job_;
  std::span<const Library> libraries_;
  Op op_;
  Traffic traffic_;
  Collective collective_;
  std::vector<std::vector<double>> times_;  // Of each library's rounds.
};

// The flags of `compare`, and its loop over collectives and sizes.
class CompareFamily final : public Family {
 public:
  std::vector<std::string> operations() const override { return {"compare"}; }

  void add_flags(Flags& flags) override {
    flags.toggle("--nccl", with_nccl_, "Also time NCCL, on the same GPU buffers");
    flags.toggle("--mpi", with_mpi_, "Also time the MPI that has started the ranks");
    flags.toggle("--every-collective", runs_all_, "All that have data, and not the usual five");
  }

  std::vector<std::string> shared_flags(const std::string& /*operation*/) const override {
    return {"-b", "-e", "-f", "-T", "--seed"};
  }

  void validate(const Options& options) const override {
    require(!with_nccl_ || options.on_gpu(), "--nccl needs -m cuda or cuda-mng");
    require(!with_mpi_ || !options.on_gpu(), "--mpi needs -m host");
    require(!with_mpi_ || options.under_mpi, "--mpi needs ranks that mpirun has started");
    require(!with_mpi_ || options.last_count <= INT_MAX, "--mpi takes counts below 2G");
    require(!runs_all_ || !(with_nccl_ || with_mpi_),
            "--every-collective goes with neither --nccl nor --mpi");
    require(!options.bandwidth && !options.percentiles,
            "compare takes neither -F nor --percentiles: --json and --csv have those figures");
    require(options.first_count > 0, "compare needs counts above zero");
  }

  void run(const Job& job) const override {
    const Options& options = job.options();
    print_field(job, "Memory type", memory_kind_names[options.memory]);
    print_placement(job);
    const std::vector<Library> libraries = open_libraries(job);
    print_field(job, "Results", options.check ? "checked" : "not checked");
    std::string head = fmt::format("\n{:<16}{:>12}", "Collective", "Size");
    for (const Library& library : libraries) {
      head += fmt::format("{:>14}", library.name + ", us");
    }
    print_text(job, head + "  Algorithm\n");

    for (const Op op : collectives()) {
      const Rank blocks = flow_of(op).movement == Movement::vector ? 1 : job.size();
      for (const Traffic& step : make_schedule(options).steps) {
        if (step.count() >= blocks) {
          Comparison comparison(job, libraries, op, step.count() / blocks);
          comparison.measure();
          if (options.check) {
            comparison.check();
          }
          comparison.report();
        }
      }
    }
  }

 private:
  std::vector<Library> open_libraries(const Job& job) const {
    std::vector<Library> libraries;
    libraries.push_back({"Stretto"});
    const auto add = [&](const char* name, std::unique_ptr<Peer> peer) {
      print_field(job, name, peer->describe());
      libraries.push_back({name, std::move(peer)});
    };
    if (with_nccl_) {
      add("NCCL", make_nccl_peer(job));
    }
    if (with_mpi_) {
      add("MPI", make_mpi_peer());
    }
    return libraries;
  }

  std::vector<Op> collectives() const {
    if (!runs_all_) {
      return {Peer::operations.begin(), Peer::operations.end()};
    }
    std::vector<Op> all;
    for (std::size_t number = 0; number < collective_count; ++number) {
      if (flow_of(Op(number)).movement != Movement::none) {
        all.push_back(Op(number));
      }
    }
    return all;
  }

  bool with_nccl_ = false;
  bool with_mpi_ = false;
  bool runs_all_ = false;
};

}  // namespace

std::unique_ptr<Family> make_compare_family() { return std::make_unique<CompareFamily>(); }

}  // namespace stretto::perf
