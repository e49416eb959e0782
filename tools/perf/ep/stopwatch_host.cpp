#include <algorithm>
#include <cstring>

#include "base/clock.h"
#include "perf/ep/stopwatch.h"

namespace stretto::perf::ep {
namespace {

// The stopwatch that reads the CPU's clock after a barrier.
class HostStopwatch final : public Stopwatch {
 public:
  explicit HostStopwatch(const Job& job) : job_(job) {}

  std::function<Measurement()> prepare(Work work) override {
    return [this, work] {
      job_.barrier();
      const double start = now();
      for (const auto* part : {&work.enqueue, &work.proceed, &work.finish}) {
        if (*part) {
          (*part)();
        }
      }
      const double mine = now() - start;
      job_.barrier();  // Unlike `gather`, it keeps this rank's transports going.
      const std::vector<double> seconds = job_.gather(mine);
      return Measurement{1e6 * *std::max_element(seconds.begin(), seconds.end())};
    };
  }

  Work copy() override {
    return {[this] { std::memcpy(&memory_[copy_bytes], memory_.data(), copy_bytes); }};
  }
  std::uint64_t copied_bytes() const override { return memory_.size(); }

  std::string method() const override { return "from a barrier, on the slowest rank"; }

 private:
  static constexpr std::size_t copy_bytes = 64 * mib;

  const Job& job_;
  std::vector<std::byte> memory_{2 * copy_bytes, std::byte{1}};
};

}  // namespace

std::unique_ptr<Stopwatch> make_host_stopwatch(const Job& job) {
  return std::make_unique<HostStopwatch>(job);
}

}  // namespace stretto::perf::ep
