// UCC's sixteen collectives as operations of ucc_perftest.
#include "memory/reduction.h"
#include "perf/collective.h"
#include "perf/family.h"

namespace stretto::perf {
namespace {

bool works_in_place(Op op) { return flow_of(op).movement != Movement::none && op != Op::bcast; }

// The family that checks a collective's flags, and sweeps it over sizes.
class CollectiveFamily final : public Family {
 public:
  std::vector<std::string> operations() const override {
    return {op_names.begin(), op_names.begin() + collective_count};
  }

  void add_flags(Flags& flags) override {
    flags.number("--replay", replayed_, "Time a CUDA graph of this many calls, and divide", 0,
                 10'000);
  }

  std::vector<std::string> shared_flags(const std::string& operation) const override {
    const Op op = op_named(operation);
    const Flow flow = flow_of(op);
    std::vector<std::string> flags = {"-p", "-T"};
    if (flow.movement != Movement::none) {
      flags.insert(flags.end(), {"-b", "-e", "-f", "--gen", "--seed", "-d", "-M"});
    }
    if (flow.rooting != Rooting::none) {
      flags.insert(flags.end(), {"-r", "-S"});
    }
    if (flow.reduces) {
      flags.emplace_back("-o");
    }
    if (works_in_place(op)) {
      flags.emplace_back("-i");
    }
    return flags;
  }

  void validate(const Options& options) const override {
    const Flow flow = flow_of(op_named(options.operation));
    require(options.root < options.ranks, "-r {} is not one of the {} ranks", options.root,
            options.ranks);
    require(options.root_shift == 0 || !options.persistent,
            "-S cannot move the root of the one request that -p makes");
    require(options.root_shift == 0 || !options.in_place || options.mapping == Mapping::none,
            "-S with -i changes the buffers from call to call, so -M cannot map them once");
    if (replayed_ != 0) {
      require(options.on_gpu(), "--replay needs -m cuda or cuda-mng");
      require(options.root_shift == 0, "-S cannot move the root of the graph that --replay makes");
      require(replayed_ == 1 || !options.in_place || !options.check,
              "with -i each call changes the next one's input, so --check needs --replay 1");
      // Peers unmap nothing between replays, so each round's new buffers would take the window
      // copy.
      require(options.tune_path.empty(),
              "--tune cannot race graphs: leave out --replay, and use -T for calls on a stream");
    }
    if (flow.movement == Movement::none) {
      require(!options.library_memory, "{} has no buffers for --library-memory", options.operation);
      require(!options.on_gpu() || options.triggered || replayed_ != 0,
              "{} has no buffers: it uses the GPU only with -T or --replay", options.operation);
    }
    if (flow.reduces) {
      [[maybe_unused]] const Reduction defined(Datatype(options.datatype_or_float()),
                                               options.reduction);
    }
    for (const Traffic& traffic : make_schedule(options).steps) {
      require(!options.in_place || traffic.symmetric(),
              "-i needs each pair of ranks to send each other equal counts, unlike those of --gen");
    }
  }

  void run(const Job& job) const override {
    const Op op = op_named(job.options().operation);
    run_sweep(job, {.has_reduction = flow_of(op).reduces, .has_in_place = works_in_place(op)},
              [&](const Traffic& traffic) {
                return std::make_unique<Collective>(job, op, traffic, replayed_);
              });
  }

 private:
  std::uint64_t replayed_ = 0;
};

}  // namespace

std::unique_ptr<Family> make_collective_family() { return std::make_unique<CollectiveFamily>(); }

}  // namespace stretto::perf
