// Runs the same expert-parallel cases on every transport, through the C interface.
#pragma once

#include "perf/ep/batch.h"
#include "perf/gpu.h"
#include "support/fatal.h"

namespace stretto::test {

using namespace perf::ep;

inline constexpr CallSet everything = planned | dispatched | combined;
inline constexpr std::array layouts{STRETTO_EP_LAYOUT_BY_RANK, STRETTO_EP_LAYOUT_BY_EXPERT,
                                    STRETTO_EP_LAYOUT_SLABS};

// The choices that change a call's path, but not its results.
struct Path {
  enum class Buffers : std::uint8_t { ordinary, library, mixed };

  Buffers buffers = Buffers::ordinary;
  bool bounded = false;  // It passes max_tokens, which selects low latency for few tokens.
};

// One rank of an expert-parallel test, which makes workloads, runs them and checks the results.
class Rig : NonMovable {
 public:
  // "internode" is tl/cuda on several nodes. Without `nodes`, the transport picks them.
  Rig(const ucc_oob_coll_t& oob, std::string_view transport, std::vector<Rank> nodes = {},
      const MemberOptions& options = {});

  const Member& member() const { return member_; }
  Rank rank() const { return member_.rank(); }
  Rank size() const { return member_.size(); }
  bool on_gpu() const { return gpu_.has_value(); }
  bool spans_gpu_nodes() const { return transport_ == "internode"; }
  const perf::Gpu& gpu() const { return *gpu_; }
  void oob_barrier() const { oob_barrier_with_progress(member_); }

  // All paths on the GPUs of one node. Elsewhere they differ in nothing new, so successive calls go
  // round them.
  std::vector<Path> paths();

  // A small job with uneven token counts, to be changed as a test needs. Each is a different one.
  Workload workload(stretto_ep_layout_t layout, std::uint64_t token_limit = 24);
  // A number below `bound`. All ranks get the same series.
  std::uint64_t draw(std::uint64_t bound);

  std::unique_ptr<Batch> make(Workload workload, Path path, bool shifted = false);
  // Gives the workload a capacity, if it has none, and defers its plan.
  std::unique_ptr<Batch> make_deferred(Workload workload, bool shifted = false);

  // Waits for a posted request. It throws rather than hang.
  ucc_status_t wait(const Request& request) const;
  // These throw unless the request ends well.
  void finish(const Request& request) const;
  void complete(const Request& request) const;

  // Reports wrong results and goes on, so that the ranks stay in step.
  static void expect(const std::function<void()>& verification);

  // Posts the plan, and checks how it ends and which transport took it.
  void plan(Batch& batch) const;
  // Plans, dispatches and combines, and checks everything after each.
  void check(Batch& batch) const;
  // The same for a batch whose plan is deferred, with split calls.
  void check_deferred(Batch& batch) const;
  void check_on_each_path(const Workload& workload, bool shifted = false);

 private:
  [[noreturn]] void give_up(std::string_view reason) const;

  std::string_view transport_;
  std::optional<perf::Gpu> gpu_;
  std::vector<Rank> nodes_;
  Member member_;
  std::vector<std::shared_ptr<void>> slab_holders_;
  std::uint64_t draws_ = 0;
  std::size_t next_path_ = 0;
  std::string latest_;  // The latest batch made, for messages.
};

// Runs `body` on that many processes, each with a rig for the transport.
void on_rigs(std::string_view transport, unsigned ranks, const std::function<void(Rig&)>& body,
             const MemberOptions& options = {});

// A test's parameter is a transport. One that cannot run here is skipped.
class OnEachTransport : public testing::TestWithParam<std::string_view> {
 protected:
  void SetUp() override;

  bool on_gpu() const { return GetParam() == "cuda" || GetParam() == "internode"; }
  void on_ranks(unsigned ranks, const std::function<void(Rig&)>& body,
                const MemberOptions& options = {}) const;
};

// tl/cuda on several nodes.
class GpuNodes : public testing::Test {
  void SetUp() override;
};

}  // namespace stretto::test
