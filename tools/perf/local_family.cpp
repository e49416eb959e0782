// The copies and reductions that collectives are built from, with no communication.
#include "memory/copy.h"
#include "memory/reduction.h"
#include "perf/buffer.h"
#include "perf/family.h"
#include "perf/pattern.h"
#include "perf/sweep.h"

namespace stretto::perf {
namespace {

// The memcpy workload, which copies -N vectors, each to a place of its own.
class Copies final : public Workload {
 public:
  Copies(const Job& job, std::uint64_t count)
      : job_(job),
        count_(count),
        bytes_(count * Datatype(job.options().datatype_or_float()).bytes()),
        vectors_(job.options().buffers.value_or(1)),
        src_(job, vectors_ * bytes_),
        dst_(job, vectors_ * bytes_) {
    src_.fill(std::byte{0});
    dst_.fill(std::byte{0});
  }

  void call() override {
    for (std::size_t offset = 0; offset < src_.size(); offset += bytes_) {
      if (job_.options().on_gpu()) {
        Gpu::enqueue_copy(dst_.data() + offset, src_.data() + offset, bytes_, job_.stream());
      } else {
        copy({dst_.data() + offset, bytes_}, {src_.data() + offset, bytes_});
      }
    }
    job_.synchronize();
  }

  void check(std::uint64_t round) override {
    const Pattern pattern(job_.options(), 1, false, round);
    src_.write(pattern.input(0, vectors_ * count_));
    dst_.fill(poison);
    call();
    pattern.verify(dst_.contents(), {{.count = vectors_ * count_, .source = 0}});
  }

  std::uint64_t extent() const override { return count_; }

  Row describe() const override {
    return {.count = count_,
            .bytes = bytes_,
            .bus_bytes = static_cast<double>(src_.size() + dst_.size()),
            .choice = job_.options().on_gpu() ? "cudaMemcpyAsync" : "memcpy"};
  }

 private:
  const Job& job_;
  const std::uint64_t count_;
  const std::size_t bytes_;
  const std::uint64_t vectors_;
  const Buffer src_;
  const Buffer dst_;
};

// The reducedt workload, which reduces -N vectors into one. They are separate buffers, or lie back
// to back in one if `strided`.
class LocalReduce final : public Workload {
 public:
  LocalReduce(const Job& job, std::uint64_t count, bool strided)
      : options_(job.options()),
        reduction_(Datatype(options_.datatype_or_float()), options_.reduction),
        count_(count),
        dst_(job, count * reduction_.element_bytes()) {
    const std::uint64_t vectors = options_.buffers.value_or(2);
    const std::uint64_t per_buffer = strided ? vectors : 1;
    while (terms_.size() < vectors) {
      const Buffer& buffer = sources_.emplace_back(job, per_buffer * dst_.size());
      buffer.fill(std::byte{0});
      for (std::uint64_t place = 0; place < per_buffer; ++place) {
        terms_.push_back(buffer.data() + place * dst_.size());
      }
    }
    dst_.fill(std::byte{0});
  }

  void call() override {
    reduction_.reduce_last({dst_.data(), dst_.size()}, terms_, terms_.size());
  }

  void check(std::uint64_t round) override {
    const Pattern pattern(options_, terms_.size(), true, round);
    for (Rank term = 0; term < terms_.size(); ++term) {
      copy({terms_[term], dst_.size()}, pattern.input(term, count_));
    }
    dst_.fill(poison);
    call();
    pattern.verify(dst_.contents(), {{.count = count_}});
  }

  std::uint64_t extent() const override { return count_; }

  Row describe() const override {
    return {.count = count_,
            .bytes = dst_.size(),
            .bus_bytes = static_cast<double>((terms_.size() + 1) * dst_.size()),
            .choice = fmt::format("reduction of {}", terms_.size())};
  }

 private:
  const Options& options_;
  const Reduction reduction_;
  const std::uint64_t count_;
  const Buffer dst_;
  std::vector<Buffer> sources_;
  std::vector<std::byte*> terms_;
};

// The memcpy, reducedt and reducedt_strided operations of ucc_perftest.
class LocalFamily final : public Family {
 public:
  std::vector<std::string> operations() const override {
    return {"memcpy", "reducedt", "reducedt_strided"};
  }

  std::vector<std::string> shared_flags(const std::string& operation) const override {
    std::vector<std::string> flags = {"-b", "-e", "-f", "--gen", "--seed", "-d", "-N"};
    if (operation != "memcpy") {
      flags.emplace_back("-o");
    }
    return flags;
  }

  void validate(const Options& options) const override {
    make_schedule(options);
    if (options.operation != "memcpy") {
      require(!options.on_gpu(), "{} takes host memory: on a GPU, only collectives reduce",
              options.operation);
      require(options.buffers != 1U, "{} needs -N 2 or more", options.operation);
      [[maybe_unused]] const Reduction defined(Datatype(options.datatype_or_float()),
                                               options.reduction);
    }
  }

  void run(const Job& job) const override {
    const std::string& operation = job.options().operation;
    run_sweep(job, {.has_reduction = operation != "memcpy"},
              [&](const Traffic& traffic) -> std::unique_ptr<Workload> {
                if (operation == "memcpy") {
                  return std::make_unique<Copies>(job, traffic.count());
                }
                return std::make_unique<LocalReduce>(job, traffic.count(), operation != "reducedt");
              });
  }
};

}  // namespace

std::unique_ptr<Family> make_local_family() { return std::make_unique<LocalFamily>(); }

}  // namespace stretto::perf
