#include "perf/job.h"

namespace stretto::perf {

Job::Job(const Options& options, const ucc_oob_coll_t& oob, unsigned local_rank,
         const launch::MemberOptions& settings)
    : options_(options),
      gpu_(options.on_gpu() ? std::make_optional<Gpu>(local_rank) : std::nullopt),
      member_(oob, settings),
      results_{.silent = options.results_to_stdout()} {}

void Job::synchronize() const {
  if (gpu_) {
    gpu_->synchronize();
  }
}

void Job::barrier() const {
  launch::check(member_.run({.coll_type = UCC_COLL_TYPE_BARRIER}), "a barrier between calls");
}

}  // namespace stretto::perf
