#include "launch/local_ranks.h"

#include <fmt/format.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdlib>
#include <system_error>
#include <vector>

#include "base/clock.h"
#include "launch/handles.h"
#include "launch/local_oob.h"

namespace stretto::launch {
namespace {

constexpr int deadline_status = 124;

// After one rank has failed, the others get this long to say why they fail too.
constexpr double grace_seconds = 1;

void bind_to_own_core(unsigned rank, unsigned ranks) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
      CPU_COUNT(&allowed) < static_cast<int>(ranks)) {
    return;
  }
  unsigned passed = 0;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && passed++ != rank) {
      CPU_CLR(cpu, &allowed);
    }
  }
  sched_setaffinity(0, sizeof allowed, &allowed);
}

[[noreturn]] void become_rank(const ucc_oob_coll_t& oob, const RankMain& rank_main, bool bind) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (bind) {
    bind_to_own_core(oob.oob_ep, oob.n_oob_eps);
  }
  int status = EXIT_FAILURE;
  try {
    status = rank_main(oob);
  } catch (const std::exception& error) {
    fmt::print(stderr, "rank {}: {}\n", oob.oob_ep, error.what());
  }
  std::exit(status);
}

int wait_for_ranks(std::vector<pid_t> ranks, const LaunchOptions& options) {
  double deadline = options.deadline_seconds > 0 ? now() + options.deadline_seconds : HUGE_VAL;
  int first_failure = 0;
  const auto has_ended = [&](pid_t pid) {
    int status = 0;
    if (waitpid(pid, &status, WNOHANG) == 0) {
      return false;
    }
    if (status != 0 && first_failure == 0 && options.stop_on_failure) {
      deadline = now() + grace_seconds;
    }
    // The peers of a rank that crashes fail so soon that they may be found first.
    if (WIFSIGNALED(status) && first_failure <= 128) {
      first_failure = 128 + WTERMSIG(status);
    } else if (first_failure == 0) {
      first_failure = WEXITSTATUS(status);
    }
    return true;
  };
  // The sleeps grow, so that short jobs end promptly and long ones are left alone.
  for (useconds_t sleep_us = 500;
       std::erase_if(ranks, has_ended), !ranks.empty() && now() < deadline;
       sleep_us = std::min(sleep_us + sleep_us / 8, 50'000U)) {
    usleep(sleep_us);
  }
  for (const pid_t pid : ranks) {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
  }
  return first_failure == 0 && !ranks.empty() ? deadline_status : first_failure;
}

}  // namespace

int run_local_ranks(unsigned count, const RankMain& rank_main, const LaunchOptions& options) {
  LocalOob oob(count);
  std::vector<pid_t> ranks;
  std::fflush(nullptr);
  for (unsigned rank = 0; rank < count; ++rank) {
    const pid_t pid = fork();
    if (pid == 0) {
      become_rank(oob.for_rank(rank), rank_main, options.bind);
    }
    if (pid < 0) {
      const std::system_error error(errno, std::generic_category(), "starting a rank");
      wait_for_ranks(ranks, {.deadline_seconds = 1e-9});
      throw std::system_error(error);
    }
    ranks.push_back(pid);
  }
  return wait_for_ranks(ranks, options);
}

void oob_allgather(const ucc_oob_coll_t& oob, const void* mine, void* all, size_t bytes) {
  void* request = nullptr;
  check(oob.allgather(const_cast<void*>(mine), all, bytes, oob.coll_info, &request),
        "an OOB exchange");
  ucc_status_t status = UCC_INPROGRESS;
  while (status == UCC_INPROGRESS) {
    status = oob.req_test(request);
  }
  oob.req_free(request);
  check(status, "an OOB exchange");
}

}  // namespace stretto::launch
