#include "components/tl/cuda/runtime/link_trials.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "components/tl/cuda/runtime/link_kernel.h"

namespace stretto::gpu {
namespace {

std::string describe_faults(std::uint8_t faults) {
  std::vector<std::string_view> problems;
  for (const auto& [fault, words] : {std::pair(lost_flag, "its flag did not arrive"),
                                     std::pair(wrong_writes, "its writes did not arrive intact"),
                                     std::pair(wrong_reads, "reads of its memory were wrong")}) {
    if ((faults & fault) != 0) {
      problems.emplace_back(words);
    }
  }
  return fmt::to_string(fmt::join(problems, ", and "));
}

}  // namespace

LinkTrials::LinkTrials(Team& team, Device& device, const Arenas& arenas, IpcHandleExchange& ipc,
                       const Logger& log)
    : team_(team),
      device_(device),
      arenas_(arenas),
      ipc_(ipc),
      log_(log),
      trials_(team.size()),
      faults_(device.take_pinned(team.size())) {}

void LinkTrials::start(Rank peer, Link link) {
  trials_[peer] = {.use_tma = device_.is_hopper() && link <= Link::nvlink};
  trials_[peer].is_writing = launch(peer, nullptr);
}

void LinkTrials::handle_message(const IpcMessage& message) {
  Trial& trial = trials_[message.sender];
  if (message.kind == IpcMessage::Kind::sample_written) {
    trial.is_checking = launch(message.sender, faults_of(message.sender));
  } else {
    trial.peer_verdict = message.kind == IpcMessage::Kind::link_works;
  }
}

// Returns whether the kernel was launched.
bool LinkTrials::launch(Rank peer, std::uint8_t* faults) {
  if ((arenas_.mapped_ranks() & only_rank(peer)) == 0) {
    return false;
  }
  const auto pad_of = [this](Rank rank) {
    return reinterpret_cast<SignalPad*>(arenas_.base() + rank * arenas_.stride());
  };
  const LinkParams params{.own_pad = pad_of(team_.rank()),
                          .peer_pad = pad_of(peer),
                          .faults = faults,
                          .team_key = team_.key(),
                          .rank = team_.rank(),
                          .peer = peer,
                          .use_tma = trials_[peer].use_tma};
  try {
    launch_kernel(link_kernel().function, &params,
                  {.blocks = 1, .threads = warp_size, .in_remote_domain = device_.is_hopper()},
                  device_.side_stream());
  } catch (const Error& error) {
    give_verdict(peer, error.what());
    return false;
  }
  has_kernels_ = true;
  return true;
}

void LinkTrials::progress() {
  if (!has_kernels_) [[likely]] {
    return;
  }
  const PrimaryContext::Entered entered(device_.context());
  const cudaError_t state = cudaStreamQuery(device_.side_stream());
  has_kernels_ = state == cudaErrorNotReady;
  for (Rank peer = 0; !has_kernels_ && peer < team_.size(); ++peer) {
    finish(peer, state);
  }
}

void LinkTrials::finish(Rank peer, cudaError_t stream_state) {
  const bool has_written = std::exchange(trials_[peer].is_writing, false);
  const bool has_checked = std::exchange(trials_[peer].is_checking, false);
  if (stream_state != cudaSuccess) {
    if (has_written || has_checked) {
      give_verdict(peer, cudaGetErrorString(stream_state));
    }
    return;
  }
  if (has_written) {
    ipc_.send(team_, peer, {.kind = IpcMessage::Kind::sample_written});
  }
  if (has_checked) {
    give_verdict(peer, describe_faults(*faults_of(peer)));
  }
}

// Only the first verdict counts, so that both ranks go by the same one.
void LinkTrials::give_verdict(Rank peer, std::string_view problem) {
  if (trials_[peer].own_verdict.has_value()) {
    return;
  }
  trials_[peer].own_verdict = problem.empty();
  if (!problem.empty()) {
    log_.warn(
        "the link to the GPU of {} failed its trial, and is not used: {}. Look at the machine's "
        "IOMMU and PCIe ACS settings",
        team_.describe(peer), problem);
  }
  ipc_.send(
      team_, peer,
      {.kind = problem.empty() ? IpcMessage::Kind::link_works : IpcMessage::Kind::link_fails});
}

std::optional<bool> LinkTrials::works(Rank peer) const {
  const std::optional<bool> shares = arenas_.shares_with(WorkspacePart::signal_pad, peer);
  if (shares != true || peer == team_.rank()) {
    return shares;
  }
  const Trial& trial = trials_[peer];
  if (trial.own_verdict == false || trial.peer_verdict == false) {
    return false;
  }
  return trial.own_verdict.has_value() ? trial.peer_verdict : std::nullopt;
}

}  // namespace stretto::gpu
