#include "channels/rig.h"

#include <fmt/format.h>
#include <stretto/faults.h>
#include <stretto/memory.h>
#include <sys/mman.h>

#include <barrier>
#include <cstring>
#include <deque>
#include <thread>

#include "base/clock.h"
#include "channels/model.h"
#include "support/gpu.h"

namespace stretto::test {
namespace {

class Cpu final : public Processor {
 public:
  ~Cpu() override {
    for (const Bytes memory : allocations_) {
      munmap(memory.data(), memory.size());
    }
  }

  std::uint8_t* allocate(std::size_t bytes) override {
    void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    allocations_.emplace_back(static_cast<std::byte*>(memory), bytes);
    return static_cast<std::uint8_t*>(memory);
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  ucc_status_t run(const StepList& step_list) override { return run_steps(step_list); }

  std::vector<Outcome> run(const TwoWay& work) override {
    std::vector<Outcome> outcomes(std::size_t{work.blocks} * work.block_threads);
    std::deque<std::barrier<>> barriers;
    std::vector<std::jthread> threads;
    for (std::uint32_t thread = 0; thread < outcomes.size(); ++thread) {
      if (thread % work.block_threads == 0) {
        barriers.emplace_back(work.block_threads);
      }
      threads.emplace_back([&, thread, barrier = &barriers.back()] {
        outcomes[thread] = TwoWayThread(work, thread).run([&] { barrier->arrive_and_wait(); });
      });
    }
    threads.clear();
    return outcomes;
  }

 private:
  std::vector<Bytes> allocations_;
};

}  // namespace

#ifndef HAVE_CUDA
std::unique_ptr<Processor> open_gpu(unsigned /*rank*/) { return nullptr; }
#endif

Rig::Rig(Member& member, Platform platform)
    : member_(member),
      platform_(platform),
      processor_(platform.hardware == Hardware::gpu ? open_gpu(member.rank())
                                                    : std::make_unique<Cpu>()) {}

ucc_status_t Rig::try_open(std::size_t bytes, stretto_channels_params_t params,
                           bool library_memory) {
  close();
  const ucc_memory_type_t memory =
      platform_.hardware == Hardware::gpu ? UCC_MEMORY_TYPE_CUDA : UCC_MEMORY_TYPE_HOST;
  for (std::uint8_t*& region : regions_) {
    if (library_memory) {
      launch::check(
          stretto_mem_alloc(member_.context(), bytes, memory, reinterpret_cast<void**>(&region)),
          "allocating a region");
      const std::vector<std::uint8_t> zeros(bytes <= 64 * mib ? bytes : 1);
      processor_->copy(region, zeros.data(), zeros.size());
    } else {
      region = processor_->allocate(bytes);
    }
  }
  const std::array<stretto_channel_region_t, 2> regions{
      {{regions_[source_region], bytes}, {regions_[target_region], bytes}}};
  params.struct_size = params.struct_size != 0 ? params.struct_size : sizeof params;
  params.mem_type =
      platform_.hardware == Hardware::cpu ? UCC_MEMORY_TYPE_HOST : UCC_MEMORY_TYPE_CUDA;
  params.num_regions = params.num_regions != 0 ? params.num_regions : regions.size();
  params.regions = params.regions != nullptr ? params.regions : regions.data();
  params.timeout_seconds = params.timeout_seconds != 0 ? params.timeout_seconds : 60;
  const ucc_status_t status = stretto_channels_create(&params, &channels_, member_.team());
  return status == UCC_OK ? stretto_channels_device_handle(channels_, &handle_) : status;
}

void Rig::open(std::size_t bytes, stretto_channels_params_t params, bool library_memory) {
  launch::check(try_open(bytes, params, library_memory), "opening channels");
}

void Rig::close() {
  EXPECT_EQ(stretto_channels_destroy(std::exchange(channels_, nullptr)), UCC_OK);
}

StepList Rig::step_list(const std::vector<Step>& steps) const {
  StepList step_list{.channels = handle_};
  for (const Step& step : steps) {
    step_list.steps[step_list.count++ % StepList::max_steps] = step;
  }
  EXPECT_LE(step_list.count, StepList::max_steps);
  return step_list;
}

void Rig::exchange(std::uint32_t blocks, std::uint32_t block_threads, std::size_t slice_bytes,
                   std::uint32_t rounds) {
  const TwoWay work{handle_,
                    regions_[source_region],
                    regions_[target_region],
                    slice_bytes,
                    blocks,
                    block_threads,
                    next_round_,
                    rounds};
  next_round_ += rounds;
  for (const Outcome& outcome : processor_->run(work)) {
    ASSERT_EQ(outcome.status, UCC_OK);
    ASSERT_EQ(outcome.wrong_bytes, 0U);
    ASSERT_EQ(outcome.checked_bytes, slice_bytes * rounds);
  }
}

void Rig::fill_source(std::uint32_t round, std::uint64_t offset, std::size_t bytes) const {
  std::vector<std::uint8_t> data(bytes);
  for (std::size_t at = 0; at < bytes; ++at) {
    data[at] = pattern(rank(), round, offset + at);
  }
  processor_->copy(regions_[source_region] + offset, data.data(), bytes);
}

std::vector<std::uint8_t> Rig::read_target(std::uint64_t offset, std::size_t bytes) const {
  std::vector<std::uint8_t> data(bytes);
  processor_->copy(data.data(), regions_[target_region] + offset, bytes);
  return data;
}

void Rig::expect_target(Rank sender, std::uint32_t round, std::uint64_t offset, std::size_t bytes,
                        std::uint64_t from) const {
  const std::vector<std::uint8_t> data = read_target(offset, bytes);
  std::size_t right = 0;
  while (right < bytes && data[right] == pattern(sender, round, from + right)) {
    ++right;
  }
  EXPECT_EQ(right, bytes) << "from rank " << sender << " at " << offset << " in round " << round;
}

void Rig::expect_zeros(std::uint64_t offset, std::size_t bytes) const {
  EXPECT_TRUE(read_target(offset, bytes) == std::vector<std::uint8_t>(bytes)) << "at " << offset;
}

stretto_channels_counters_t Rig::counters() const {
  stretto_channels_counters_t counters{.struct_size = sizeof counters};
  EXPECT_EQ(stretto_channels_read_counters(channels_, &counters), UCC_OK);
  return counters;
}

std::string Rig::failure(Rank peer, ucc_status_t expected) const {
  const double deadline = now() + 60;
  while (stretto_channels_status(channels_, peer) == UCC_OK && now() < deadline) {
    usleep(1000);
  }
  EXPECT_EQ(stretto_channels_status(channels_, peer), expected);
  return stretto_last_error();
}

void WithChannels::SetUp() {
  if (GetParam().across_nodes) {
    SKIP_WITHOUT_UCX();
  }
  if (on_gpu()) {
    SKIP_WITHOUT_GPU();
  }
  // Local peers can map the model's memory only if it poses as host memory.
  use_model(GetParam().hardware != Hardware::model ? std::nullopt
            : GetParam().across_nodes              ? std::optional(MemoryKind::cuda)
                                                   : std::optional(MemoryKind::host));
}

MemberOptions WithChannels::options_for(unsigned ranks) {
  constexpr std::uint64_t just_below_2_to_32 = (std::uint64_t{1} << 32) - 5;
  std::string nodes;
  for (Rank rank = 0; rank < ranks; ++rank) {
    nodes +=
        fmt::format("{}{}", rank == 0 ? "" : ",", GetParam().across_nodes ? 2 * rank / ranks : 0);
  }
  MemberOptions options{
      {{"NODE_MAP", nodes}, {"COUNTER_START", std::to_string(just_below_2_to_32)}}};
  if (GetParam().by_gets) {
    options.settings.emplace(options.settings.begin(), "TL_UCP_PROXY_GETS", "y");
  }
  return options;
}

void WithChannels::on_ranks(unsigned ranks, const std::function<void(Rig&)>& body) {
  on_processes(ranks, options_for(ranks), [&](Member& member) {
    Rig rig(member, GetParam());
    body(rig);
    rig.oob_barrier();
  });
}

std::string name_of(const testing::TestParamInfo<Platform>& info) {
  constexpr std::array names{"cpu", "model", "gpu"};
  return fmt::format("{}_{}", names[static_cast<std::size_t>(info.param.hardware)],
                     info.param.by_gets        ? "gets"
                     : info.param.across_nodes ? "network"
                                               : "node");
}

}  // namespace stretto::test
