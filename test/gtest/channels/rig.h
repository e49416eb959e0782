// A rank with channels, on one of several kinds of hardware.
#pragma once

#include "base/types.h"
#include "channels/processor.h"
#include "support/processes.h"

namespace stretto::test {

enum class Hardware : std::uint8_t {
  cpu,
  // CPU threads, with a device whose copies end late and whose memory the network cannot reach,
  // and a network that reorders.
  model,
  gpu,
};

// The hardware and the rank placement that a test runs on.
struct Platform {
  Hardware hardware = Hardware::cpu;
  bool across_nodes = false;
  bool by_gets = false;  // The rendezvous is the one for EFA.

  bool operator==(const Platform&) const = default;
};

// One rank of a test: its channels, its two regions, and the processor that runs its threads.
class Rig : NonMovable {
 public:
  Rig(Member& member, Platform platform);
  ~Rig() { close(); }

  // Replaces the channels by ones with two regions of `bytes`, which start as zeros unless they are
  // huge. The rest of `params` is used as given.
  ucc_status_t try_open(std::size_t bytes, stretto_channels_params_t params = {},
                        bool library_memory = true);
  void open(std::size_t bytes, stretto_channels_params_t params = {}, bool library_memory = true);
  void close();

  Member& member() const { return member_; }
  Rank rank() const { return member_.rank(); }
  const std::uint8_t* region(std::uint32_t index) const { return regions_.at(index); }
  void oob_barrier() const { member_.oob_barrier(); }

  StepList step_list(const std::vector<Step>& steps) const;
  ucc_status_t run(const std::vector<Step>& steps) const {
    return processor_->run(step_list(steps));
  }
  void exchange(std::uint32_t blocks, std::uint32_t block_threads, std::size_t slice_bytes,
                std::uint32_t rounds);

  void fill_source(std::uint32_t round, std::uint64_t offset, std::size_t bytes) const;
  // Expects what `sender` had at `from`.
  void expect_target(Rank sender, std::uint32_t round, std::uint64_t offset, std::size_t bytes,
                     std::uint64_t from) const;
  void expect_zeros(std::uint64_t offset, std::size_t bytes) const;

  stretto_channels_counters_t counters() const;
  // Waits for the channel to end, and returns the message.
  std::string failure(Rank peer, ucc_status_t expected) const;

 private:
  std::vector<std::uint8_t> read_target(std::uint64_t offset, std::size_t bytes) const;

  Member& member_;
  Platform platform_;
  std::unique_ptr<Processor> processor_;
  std::array<std::uint8_t*, 2> regions_{};
  stretto_channels_h channels_ = nullptr;
  stretto_channels_device_t handle_{};
  std::uint32_t next_round_ = 0;
};

// The fixture of the channel tests. It skips where the hardware or tl/ucp is missing.
class WithChannels : public testing::TestWithParam<Platform> {
 protected:
  void SetUp() override;

  // Across nodes, ranks form two nodes of equal size.
  static MemberOptions options_for(unsigned ranks);
  static void on_ranks(unsigned ranks, const std::function<void(Rig&)>& body);
  static bool on_gpu() { return GetParam().hardware == Hardware::gpu; }
};

std::string name_of(const testing::TestParamInfo<Platform>& info);

}  // namespace stretto::test
