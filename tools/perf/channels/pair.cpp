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

std::vector<ChannelLap> ChannelPair::run(const ChannelWork& work) const {
#ifdef HAVE_CUDA
  if (job_.options().on_gpu()) {
    const Buffer laps(job_, work.threads * sizeof(ChannelLap), false);
    laps.write(std::vector(work.threads, ChannelLap{.status = UCC_ERR_NO_RESOURCE}));
    launch_laps(work, laps.data<ChannelLap>(), job_.stream());
    job_.synchronize();
    return laps.contents<ChannelLap>();
  }
#endif
  std::vector<ChannelLap> laps(work.threads);
  std::vector<std::jthread> threads;
  threads.reserve(laps.size());
  for (ChannelLap& lap : laps) {
    threads.emplace_back([&] { lap = run_lap(work); });
  }
  threads.clear();
  return laps;
}

double ChannelPair::time(ChannelWork work) const {
  work.peer = job_.rank() ^ 1;
  launch::check(stretto_channels_device_handle(channels_, &work.channels), "reading the channels");
  const std::vector<ChannelLap> laps = run(work);
  for (const ChannelLap& lap : laps) {
    if (lap.status == UCC_ERR_NOT_FOUND) {
      fail(UCC_ERR_NO_MESSAGE, "wrong result: {} signals were sent, but not as many came",
           work.count);
    }
    launch::check(lap.status, "using a channel");
  }
  const std::uint64_t start = std::ranges::min(laps, {}, &ChannelLap::start).start;
  const std::uint64_t end = std::ranges::max(laps, {}, &ChannelLap::end).end;
  return static_cast<double>(end - start) / 1e3;
}

bool ChannelPair::uses_network() const {
  stretto_channels_counters_t counters{.struct_size = sizeof counters};
  launch::check(stretto_channels_read_counters(channels_, &counters), "reading the counters");
  return job_.gather(counters.sent_bytes).front() != 0;
}

}  // namespace stretto::perf
