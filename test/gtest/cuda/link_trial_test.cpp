// The trial of each link at set-up, with a link that the driver offers and that does not work.
#include <gmock/gmock.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "components/cuda/virtual_memory.h"
#include "components/tl/cuda/ipc/handle_exchange.h"
#include "cuda/trial_runner.h"

namespace stretto::test {
namespace {

using testing::HasSubstr;
using testing::Not;

// In place of this rank's signal pad, the process gets memory that belongs to nobody. So its writes
// there are lost and its reads are wrong, as behind a misconfigured IOMMU.
std::optional<Rank> unreachable_rank;
Descriptor decoy;

void break_link_to(Rank peer) {
  constexpr std::size_t signal_pad_bytes = 6 * mib;
  int device = 0;
  must(cudaGetDevice(&device));
  gpu::AddressRange memory(device, signal_pad_bytes);
  memory.create(0, signal_pad_bytes);
  decoy = memory.share(0);
  unreachable_rank = peer;
}

void swap_descriptor(msghdr& received) {
  const auto& message = *static_cast<const gpu::IpcMessage*>(received.msg_iov->iov_base);
  if (message.kind != gpu::IpcMessage::Kind::map || message.subject != 0 ||
      message.sender != unreachable_rank) {
    return;
  }
  for (cmsghdr* part = CMSG_FIRSTHDR(&received); part != nullptr;
       part = CMSG_NXTHDR(&received, part)) {
    if (part->cmsg_type == SCM_RIGHTS) {
      dup2(decoy.get(), *reinterpret_cast<const int*>(CMSG_DATA(part)));
    }
  }
}

using CudaLinkTrial = WithGpu;

Case message_from(Rank first) {
  return {.op = Op::bcast, .size = 2, .active_set = ActiveSet{first, 1}};
}

// Over PCIe the trial copies without TMA.
TEST_F(CudaLinkTrial, OneBrokenLinkMakesAllRanksFallBackAndOtherPairsStillExchangeMessages) {
  for (const char* links : {"", "nppp,pnpp,ppnp,pppn"}) {
    on_bare_processes(4, [&](const ucc_oob_coll_t& oob) {
      LogFile log;
      MemberOptions options = log.options();
      options.settings.emplace_back("TL_CUDA_LINKS", links);
      const Member member(oob, options);
      GpuTrialRunner runner(member, use_gpu(member), Memory::ordinary, mib);
      if (member.rank() == 2) {
        break_link_to(3);
      }
      EXPECT_THAT(runner.check({.size = 4, .count = 5000}, Post::on_stream),
                  Not(HasSubstr("cuda/")));
      // One verdict ends the set-up, and the other may come later.
      std::string text;
      const auto has_warned = [&] {
        return (text += log.new_text()).find("trial") != std::string::npos;
      };
      progress_until(member, has_warned, member.rank() >= 2 ? deadline_seconds(60) : 0);
      EXPECT_EQ(has_warned(), member.rank() >= 2) << text;
      if (member.rank() >= 2) {
        EXPECT_THAT(text, HasSubstr(member.rank() == 2
                                        ? "used: reads of its memory were wrong."
                                        : "its flag did not arrive, and its writes did not"));
      }

      const Rank first = member.rank() / 2 * 2;
      const auto message = runner.init(message_from(first), member.rank() % 2);
      EXPECT_EQ(message->choice().starts_with("cuda/"), first == 0);
      oob_barrier(member.oob());
    });
  }
}

TEST_F(CudaLinkTrial, AFirstMessageIsStagedIfItsLinkIsBroken) {
  on_processes(2, {}, [](Member& member) {
    GpuTrialRunner runner(member, use_gpu(member), Memory::ordinary, mib);
    if (member.rank() == 0) {
      break_link_to(1);
    }
    EXPECT_THAT(runner.check(message_from(0), Post::plain), Not(HasSubstr("cuda/")));
  });
}

// Rank 1 is stopped again and again during the set-up, each time for longer than the trial waits
// for a flag.
TEST_F(CudaLinkTrial, ALateRankCausesNoFallback) {
  const Shared<std::atomic<pid_t>> late_process;
  on_processes(3, {}, [&](Member& earlier) {
    cudaStream_t stream = use_gpu(earlier);
    Alltoall(earlier, {kib}).check(0, stream);  // This loads the kernels, which takes long.
    const Member member(earlier.oob(), {});
    GpuTrialRunner runner(member, stream, Memory::ordinary, mib);
    if (member.rank() == 1) {
      *late_process = getpid();
    }
    oob_barrier(member.oob());
    std::jthread interrupter([&](const std::stop_token& token) {
      for (int stop = 0; member.rank() == 0 && stop < 100 && !token.stop_requested(); ++stop) {
        kill(*late_process, SIGSTOP);
        usleep(50'000);
        kill(*late_process, SIGCONT);
        usleep(1000);
      }
    });
    EXPECT_EQ(runner.check({.size = 3, .count = 100}, Post::plain), "cuda/one_shot");
  });
}

}  // namespace
}  // namespace stretto::test

// This program's definition comes before the C library's, for the library too.
[[gnu::visibility("default")]] ssize_t recvmsg(int fd, msghdr* message, int flags) {
  const ssize_t bytes = syscall(SYS_recvmsg, fd, message, flags);
  if (stretto::test::unreachable_rank && bytes == sizeof(stretto::gpu::IpcMessage)) {
    stretto::test::swap_descriptor(*message);
  }
  return bytes;
}
