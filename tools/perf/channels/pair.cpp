#include "perf/channels/pair.h"

#include <algorithm>
#include <array>
#include <thread>

#include "build_config.h"

namespace stretto::perf {

ChannelPair::ChannelPair(const Job& job, std::size_t region_bytes, std::uint32_t fifo_depth)
    : job_(job), source_(job, region_bytes, true), target_(job, region_bytes, true) {
  std::array<stretto_channel_region_t, 2> regions{};
  regions[source_region] = {source_.data(), region_bytes};
  regions[target_region] = {target_.data(), region_bytes};
  const stretto_channels_params_t params{.struct_size = sizeof params,
                                         .mem_type = job.options().memory,
                                         .num_regions = regions.size(),
                                         .regions = regions.data(),
                                         .fifo_depth = fifo_depth,
                                         .timeout_seconds = 60};
  launch::check(stretto_channels_create(&params, &channels_, job.member().team()),
                "opening channels");
}

std::vector<ThreadTiming> ChannelPair::run(const ChannelWork& work) const {
#ifdef HAVE_CUDA
  if (job_.options().on_gpu()) {
    const Buffer timings(job_, work.threads * sizeof(ThreadTiming), false);
    timings.write(std::vector(work.threads, ThreadTiming{.status = UCC_ERR_NO_RESOURCE}));
    launch_timed_threads(work, timings.data<ThreadTiming>(), job_.stream());
    job_.synchronize();
    return timings.contents<ThreadTiming>();
  }
#endif
  std::vector<ThreadTiming> timings(work.threads);
  std::vector<std::jthread> threads;
  threads.reserve(timings.size());
  for (ThreadTiming& timing : timings) {
    threads.emplace_back([&] { timing = run_timed(work); });
  }
  threads.clear();
  return timings;
}

double ChannelPair::time(ChannelWork work) const {
  work.peer = job_.rank() ^ 1;
  launch::check(stretto_channels_device_handle(channels_, &work.channels), "reading the channels");
  const std::vector<ThreadTiming> timings = run(work);
  for (const ThreadTiming& timing : timings) {
    if (timing.status == UCC_ERR_NOT_FOUND) {
      fail(UCC_ERR_NO_MESSAGE, "wrong result: {} signals were sent, but not as many came",
           work.count);
    }
    launch::check(timing.status, "using a channel");
  }
  const std::uint64_t start = std::ranges::min(timings, {}, &ThreadTiming::start).start;
  const std::uint64_t end = std::ranges::max(timings, {}, &ThreadTiming::end).end;
  return static_cast<double>(end - start) / 1e3;
}

bool ChannelPair::uses_network() const {
  stretto_channels_counters_t counters{.struct_size = sizeof counters};
  launch::check(stretto_channels_read_counters(channels_, &counters), "reading the counters");
  return job_.gather(counters.sent_bytes).front() != 0;
}

}  // namespace stretto::perf
