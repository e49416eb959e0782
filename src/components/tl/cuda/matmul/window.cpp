#include "components/tl/cuda/matmul/window.h"

#include "component/context.h"
#include "component/service.h"
#include "components/tl/cuda/matmul/gemm.h"
#include "components/tl/cuda/matmul/kernels.h"

namespace stretto::gpu {
namespace {

constexpr Rank nobody = ~Rank{0};

// Sets `failed` on all ranks to the lowest rank that has failed.
Steps find_failed_rank(Channel& channel, bool has_failed, Rank& failed) {
  failed = has_failed ? channel.rank() : nobody;
  co_await agree(channel, failed, [](Rank& mine, Rank theirs) { mine = std::min(mine, theirs); });
}

}  // namespace

MatmulWindows::MatmulWindows(Team& team)
    : team_(team), window_bytes_(team.context().config().get(matmul_window_setting)) {}

Steps MatmulWindows::set_up(Device& device, std::uint32_t attempt) {
  try {
    allocate(device);
  } catch (const Error& error) {
    failure_ = error;
  }
  Channel channel = team_.service_channel("matmul windows", attempt);
  Steps connecting = or_fail_team(team_, connect(channel));
  co_await connecting;
  if (failure_) {
    throw Error(*failure_);
  }
}

void MatmulWindows::allocate(Device& device) {
  Gemm::open_library();
  // Lazy loading of a kernel could wait for a running kernel that is waiting for it.
  for (const void* kernel : {start_timeline_kernel().function, signal_and_wait_kernel().function,
                             chunk_sum_kernel().function, free_windows_kernel().function}) {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel), "loading the matmul's kernels");
  }
  gemm_workspace_ = device.take_memory(Gemm::workspace_bytes);
  stride_ = round_up(window_bytes_, page_bytes(device.ordinal()));
  range_.emplace(device.ordinal(), team_.size() * stride_);
  team_.context().device_memory().with_room(
      [this] { range_->create(team_.rank() * stride_, stride_); });
  own_window_ = std::make_shared<Descriptor>(range_->share(team_.rank() * stride_));
}

Steps MatmulWindows::connect(Channel& channel) {
  Rank failed = nobody;
  co_await find_failed_rank(channel, failure_.has_value(), failed);
  if (failed == nobody) {
    const std::uint64_t own_name = socket_.name();
    const auto names = channel.scratch_array<std::uint64_t>(team_.size());
    co_await share(channel, bytes_of(own_name), std::as_writable_bytes(names));
    for (Rank distance = 1; distance < team_.size(); ++distance) {
      socket_.send(names[(team_.rank() + distance) % team_.size()], team_.rank(), own_window_);
    }
    co_await Until([this] {
      team_.check();
      map_arrivals();
      const bool has_sent_all = socket_.flush();
      if (socket_.has_missed_peer()) {
        fail(UCC_ERR_IO_ERROR, "some rank cannot be sent this rank's matmul window");
      }
      return has_sent_all && arrivals_ + 1 == team_.size();
    });
    co_await find_failed_rank(channel, failure_.has_value(), failed);
  }
  if (failed != nobody && !failure_) {
    failure_.emplace(UCC_ERR_NO_RESOURCE,
                     fmt::format("{} could not set up a fused matmul", team_.describe(failed)));
  }
}

void MatmulWindows::map_arrivals() {
  while (const auto delivery = socket_.receive()) {
    const Rank sender = delivery->note;
    if (sender >= team_.size()) {
      continue;
    }
    ++arrivals_;
    try {
      range_->map(delivery->descriptor, sender * stride_, stride_);
    } catch (const Error& error) {
      failure_ = error;
    }
  }
}

}  // namespace stretto::gpu
