#include "components/tl/cuda/matmul/window.h"

#include "components/tl/cuda/matmul/gemm.h"
#include "components/tl/cuda/matmul/kernels.h"
#include "core/context.h"
#include "core/service.h"
#include "core/staging/device_memory.h"
#include "core/staging/stager.h"
#include "memory/copy.h"

namespace stretto::gpu {
namespace {

constexpr Rank nobody = ~Rank{0};

// Sets `failed` on all ranks to the lowest rank that has failed.
Steps find_failed_rank(Channel& channel, bool has_failed, Rank& failed) {
  failed = has_failed ? channel.rank() : nobody;
  co_await agree(channel, failed, [](Rank& mine, Rank theirs) { mine = std::min(mine, theirs); });
}

}  // namespace

MatmulWindows::MatmulWindows(Team& team, Device& device, std::uint32_t attempt)
    : team_(team), window_bytes_(team.context().config().get(matmul_window_setting)) {
  try {
    allocate(device);
  } catch (const Error& error) {
    failure_ = error;
  }
  try {
    Channel channel = team.service_channel("matmul windows", attempt);
    team.context().run_to_end(connect(channel), "the team's first fused matmul");
  } catch (const Error& error) {
    team.fail(error);
    throw;
  }
  if (failure_) {
    throw Error(*failure_);
  }
}

void MatmulWindows::allocate(Device& device) {
  Stager::release_streams(team_.context());
  Gemm::open_library();
  // Lazy loading of a kernel could wait for a running kernel that is waiting for it.
  for (const void* kernel : {signal_and_wait_kernel().function, chunk_sum_kernel().function}) {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel), "loading the matmul's kernels");
  }
  gemm_workspace_ = device.take_memory(Gemm::workspace_bytes);
  stride_ = round_up(window_bytes_, page_bytes(device.ordinal()));
  range_.emplace(device.ordinal(), team_.size() * stride_);
  with_room(team_.context(), [this] { range_->create(team_.rank() * stride_, stride_); });
  own_window_ = range_->share(team_.rank() * stride_);
}

Steps MatmulWindows::connect(Channel& channel) {
  Rank failed = nobody;
  co_await find_failed_rank(channel, failure_.has_value(), failed);
  if (failed == nobody) {
    const std::uint64_t own_name = socket_.name();
    const auto names = channel.scratch_array<std::uint64_t>(team_.size());
    co_await share(channel, bytes_of(own_name), std::as_writable_bytes(names));
    const Rank rank = team_.rank();
    Rank sent = 0;
    co_await Until([&] {
      team_.check();
      map_arrivals();
      while (sent + 1 < team_.size() && socket_.send(names[(rank + sent + 1) % team_.size()],
                                                     bytes_of(rank), own_window_.get())) {
        ++sent;
      }
      return std::min(sent, arrivals_) + 1 == team_.size();
    });
    co_await find_failed_rank(channel, failure_.has_value(), failed);
  }
  if (failed != nobody && !failure_) {
    failure_.emplace(UCC_ERR_NO_RESOURCE,
                     fmt::format("{} could not set up a fused matmul", team_.describe(failed)));
  }
}

void MatmulWindows::map_arrivals() {
  while (const std::optional<DescriptorSocket::Delivery> delivery = socket_.receive()) {
    Rank sender = nobody;
    if (delivery->note.size() == sizeof sender) {
      copy(bytes_of(sender), delivery->note);
    }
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
