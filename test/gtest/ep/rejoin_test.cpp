// Ranks that come back: slow ones, and processes that replace dead ones.
#include <fmt/format.h>
#include <stretto/faults.h>
#include <sys/socket.h>

#include <csignal>
#include <fstream>
#include <random>

#include "base/clock.h"
#include "base/process.h"
#include "ep/server.h"
#include "launch/local_oob.h"

namespace stretto::test {
namespace {

constexpr Rank ranks = Server::ranks;
constexpr std::uint64_t none_yet = ~std::uint64_t{0};

constexpr std::uint64_t only(Rank rank) { return std::uint64_t{1} << rank; }

void nap_until(const std::function<bool()>& done) {
  while (!done()) {
    usleep(1000);
  }
}

// What a program's own control plane would tell its processes.
struct Job {
  stretto_ep_unique_id_t id;
  std::array<std::atomic<pid_t>, ranks> processes;
  std::array<std::atomic<unsigned>, ranks> stages;
  // For the serving loop.
  std::array<std::atomic<std::uint64_t>, ranks> checked_masks;  // Of each rank's latest good step.
  std::array<std::array<std::atomic<std::uint64_t>, 2>, ranks> assumed_masks;  // By step's parity.
  std::atomic<std::uint64_t> step;
  std::atomic<std::uint64_t> last_step;
  std::atomic<Rank> vacant_rank;
  std::atomic<unsigned> spares_started;
  std::atomic<unsigned> spares_rejoining;
  std::atomic<bool> must_end;
  std::atomic<unsigned> failures;
};

class Rejoining : public OnEachTransport {
 protected:
  // A rank passes if it ends `body`, or dies, with no failed check.
  void on_servers(const char* patience, const std::function<void(Server&)>& body) {
    const Exits exits = on_processes_that_may_die(ranks, 100, [&](const ucc_oob_coll_t& oob) {
      setenv("UCC_TL_CUDA_WAIT_TIMEOUT", patience, 1);
      Server server(GetParam(), store_, oob.oob_ep, &oob);
      job_->processes[server.rank()] = getpid();
      launch::oob_barrier(oob);
      body(server);
      meet(server);
    });
    EXPECT_EQ(exits.passed, ranks);
  }

  // A barrier among the processes that live.
  void meet(const Server& server) const {
    const unsigned stage = ++job_->stages[server.rank()];
    for (Rank rank = 0; rank < ranks; ++rank) {
      nap_until([&] {
        ucc_context_progress(server.context());
        return job_->stages[rank] >= stage || has_exited(job_->processes[rank]);
      });
    }
  }

  // The host has no deadline, nor has the first call between nodes, so there a rank is masked by
  // hand.
  void go_on_without(Rank late, Server& server, std::uint64_t step, std::uint64_t masked) const {
    if (server.rank() != late) {
      if (!on_gpu() || (step == 1 && spans_nodes(GetParam()))) {
        EXPECT_EQ(stretto_ep_mask_rank(server.team(), late), UCC_OK);
      }
      server.step(step, masked | only(late));
    }
    meet(server);
  }

  Shared<Job> job_;
  FolderStore store_;
};

INSTANTIATE_TEST_SUITE_P(Ep, Rejoining, testing::Values("shm", "ucp", "hier", "cuda", "internode"),
                         [](const auto& info) { return std::string(info.param); });

[[noreturn]] void die() {
  report_pass();
  std::fflush(stdout);
  raise(SIGKILL);
  std::abort();
}

TEST_P(Rejoining, ASlowRankComesBackAndADeadOneStaysMasked) {
  on_servers("5", [this](Server& server) {
    server.step(1, 0);
    meet(server);
    if (server.rank() == 0) {
      die();
    }
    server.step(2, only(0));
    meet(server);
    go_on_without(1, server, 3, only(0));
    if (server.rank() == 1) {
      EXPECT_NE(server.run(server.first_batch().plan()), UCC_OK);
      EXPECT_EQ(server.masked(), only(0) | only(1));
      EXPECT_EQ(stretto_ep_admit(server.team(), 1, nullptr), UCC_ERR_IO_ERROR);
    }
    meet(server);
    const double seconds = spans_nodes(GetParam()) ? 2 : 100;  // A store takes rank 0 for alive.
    EXPECT_EQ(server.rejoin(seconds), only(1));
    EXPECT_EQ(stretto_team_status(server.team(), nullptr), UCC_OK);
    server.step(4, only(0));
    meet(server);
    EXPECT_EQ(server.rejoin(seconds), 0);
    server.step(5, only(0));
  });
}

TEST_P(Rejoining, ARankThatMissesTheFirstCallIsMaskedAndComesBack) {
  on_servers("5", [this](Server& server) {
    EXPECT_EQ(server.masked(), 0);
    meet(server);
    go_on_without(0, server, 1, 0);
    EXPECT_EQ(server.rejoin(), only(0));
    server.step(2, 0);
    server.step(3, 0);
  });
}

TEST_P(Rejoining, RanksThatMaskedEachOtherComeBack) {
  on_servers("300", [this](Server& server) {
    server.step(1, 0);
    meet(server);
    for (Rank other = 0; other < ranks; ++other) {
      stretto_ep_mask_rank(server.team(), other == server.rank() ? (other + 1) % ranks : other);
    }
    EXPECT_NE(server.rejoin(), 0);
    server.step(2, 0);
  });
}

TEST_P(Rejoining, EveryWaitEnds) {
  on_servers("5", [this](Server& server) {
    server.step(1, 0);
    if (server.rank() == 0) {
      expect_error(stretto_ep_rejoin(server.team(), 0.05, nullptr), UCC_ERR_TIMED_OUT,
                   "rank 1 has called neither");
    }
    meet(server);
    EXPECT_EQ(server.admit(), 0);
    server.step(2, 0);
    meet(server);

    go_on_without(2, server, 3, 0);
    if (server.rank() != 2) {
      EXPECT_EQ(server.rejoin(2), 0);
      server.step(4, only(2));
    }
    meet(server);

    // Rank 1 is late for the call that would admit rank 2, and the next one does.
    std::uint64_t admitted = 0;
    if (server.rank() == 2) {
      admitted = server.rejoin();
    } else if (server.rank() == 0) {
      for (double took = 0; took < 0.1; ++job_->step) {
        const double start = now();
        EXPECT_EQ(stretto_ep_admit(server.team(), 0.1, nullptr), UCC_OK);
        took = now() - start;
      }
      job_->must_end = true;
    } else {
      nap_until([this] { return job_->must_end.load(); });
      for (std::uint64_t call = 0; call < job_->step; ++call) {
        EXPECT_EQ(server.admit(), 0);
      }
    }
    while (admitted == 0) {
      admitted = server.admit();
    }
    EXPECT_EQ(admitted, only(2));
    server.step(5, 0);
  });
}

TEST_P(Rejoining, AnOpenSendIsDroppedAndAnOldPlanIsRefused) {
  on_servers("300", [this](Server& server) {
    EXPECT_EQ(server.rejoin(), 0);  // Before any rank has used its GPU.
    server.step(1, 0);
    Batch& batch = server.first_batch();
    EXPECT_EQ(server.run(batch.dispatch(STRETTO_EP_PHASE_SEND)), UCC_OK);
    EXPECT_EQ(server.rejoin(), 0);
    EXPECT_EQ(server.run(batch.dispatch(STRETTO_EP_PHASE_RECEIVE)), UCC_OK);
    server.step(2, 0);
    meet(server);

    // Each side plans without the other.
    const stretto_ep_unique_id_t id = server.id();
    if (server.rank() == 1) {
      server.destroy_team();
      server.replace(id);
    } else {
      EXPECT_EQ(stretto_ep_mask_rank(server.team(), 1), UCC_OK);
    }
    server.step(3, server.rank() == 1 ? only(0) | only(2) : only(1));
    meet(server);
    EXPECT_EQ(server.rejoin(), only(1));
    meet(server);
    EXPECT_EQ(server.run(server.first_batch().dispatch()), UCC_ERR_INVALID_PARAM);
  });
}

TEST_P(Rejoining, BadArgumentsAreRefused) {
  if (spans_nodes(GetParam())) {
    GTEST_SKIP() << "RejoiningWithAStore has this test for several nodes";
  }
  on_servers("300", [this](Server& server) {
    const stretto_ep_unique_id_t id = server.id();
    const stretto_ep_unique_id_t zeros{};
    ucc_team_h team = nullptr;
    const auto refuses = [&](ucc_context_h context, const stretto_ep_unique_id_t* which, Rank rank,
                             const char* words) {
      expect_error(stretto_ep_replace_rank(context, which, rank, &team), UCC_ERR_INVALID_PARAM,
                   words);
    };
    refuses(server.context(), &id, 1, "is still rank 1");
    refuses(server.context(), &id, ranks, "the team has 3 ranks");
    refuses(server.context(), &zeros, 1, "is not from stretto_ep_get_unique_id");
    refuses(server.context(), nullptr, 1, "id is NULL");
    if (GetParam() != "shm") {
      const Server other("shm", store_, 1);
      refuses(other.context(), &id, 1, "differs from the team in its transports");
    }
    expect_error(stretto_ep_rejoin(server.team(), 0, nullptr), UCC_ERR_INVALID_PARAM, "positive");
    expect_error(stretto_ep_admit(server.team(), NAN, nullptr), UCC_ERR_INVALID_PARAM, "positive");
    server.step(1, 0);

    EXPECT_EQ(server.rejoin(), 0);
    meet(server);
    {
      const Request barrier(
          launch::init_request({.coll_type = UCC_COLL_TYPE_BARRIER}, server.team()),
          ucc_collective_finalize);
      EXPECT_EQ(server.run(barrier), UCC_ERR_NOT_SUPPORTED);
    }
    EXPECT_EQ(stretto_ep_rejoin(server.team(), 100, nullptr), UCC_ERR_NOT_SUPPORTED);
    meet(server);
    server.destroy_team();
    meet(server);
    refuses(server.context(), &id, 1, "no process of this user has that team");
  });
}

std::size_t count_lines(const char* path, std::string_view words) {
  std::ifstream file(path);
  std::size_t count = 0;
  for (std::string line; std::getline(file, line);) {
    count += line.find(words) != std::string::npos ? 1 : 0;
  }
  return count;
}

bool has_tcp_connection() {
  for (int descriptor = STDERR_FILENO + 1; descriptor < 256; ++descriptor) {
    sockaddr peer{};
    socklen_t length = sizeof peer;
    if (getpeername(descriptor, &peer, &length) == 0 && peer.sa_family == AF_INET) {
      return true;
    }
  }
  return false;
}

// A job in which a supervisor kills a rank at a random moment, and starts a spare in its place.
class ServingLoop {
 public:
  ServingLoop(std::string_view transport, Job& job, FolderStore& store, unsigned losses)
      : transport_(transport), job_(job), store_(store), losses_(losses) {}

  unsigned processes() const { return 1 + ranks + losses_ + losses_ / 3; }

  void run(unsigned process) {
    try {
      if (process == 0) {
        supervise();
      } else if (process <= ranks) {
        start_job(process - 1);
      } else {
        stand_by(process - ranks);
      }
    } catch (...) {
      ++job_.failures;
      throw;
    }
  }

 private:
  void start_job(Rank rank) {
    const ucc_oob_coll_t oob = oob_.for_rank(rank);
    job_.processes[rank] = getpid();
    Server server(transport_, store_, rank, &oob);
    if (rank == 0) {
      job_.id = server.id();
    }
    serve(server, 1);
  }

  void stand_by(unsigned turn) {
    nap_until([&] { return job_.spares_started + 2 >= turn; });
    // Starting CUDA is most of a spare's time.
    const auto gpu = transport_ == "cuda" || transport_ == "internode"
                         ? std::make_optional<perf::Gpu>(0)
                         : std::nullopt;
    nap_until([&] { return job_.spares_started == turn; });
    Server server(transport_, store_, job_.vacant_rank, nullptr, /*node=*/turn % 3);
    job_.processes[server.rank()] = getpid();
    server.replace(job_.id);
    server.step(0, Server::everyone & ~only(server.rank()));
    note_failures();
    job_.spares_rejoining = turn;
    EXPECT_EQ(server.rejoin(), only(server.rank()));
    serve(server, job_.step);
  }

  // No rank gets past a step alone, so the newcomer reads `step` before it changes again.
  void serve(Server& server, std::uint64_t step) {
    for (; job_.last_step == 0 || step <= job_.last_step; server.admit()) {
      const std::uint64_t masked = job_.assumed_masks[server.rank()][step % 2] = server.masked();
      server.run_layers(step, masked);
      if (server.masked() == masked && all_assumed(masked, step)) {
        server.check_results();
        job_.checked_masks[server.rank()] = masked;
      }
      note_failures();
      if (server.rank() == 0 && job_.must_end && job_.last_step == 0) {
        job_.last_step = step + 2;
      }
      job_.step = ++step;
    }
    EXPECT_TRUE(transport_ == "ucp" || spans_nodes(transport_) || !has_tcp_connection());
    expect_nothing_kept(server);
  }

  // A rank's expert outputs come from the reference, and so depend on the mask that it assumed.
  // That leaves the step in which a rank dies unchecked.
  bool all_assumed(std::uint64_t masked, std::uint64_t step) const {
    for (Rank rank = 0; rank < ranks; ++rank) {
      if ((masked & only(rank)) == 0 && job_.assumed_masks[rank][step % 2] != masked) {
        return false;
      }
    }
    return true;
  }

  // Each live rank has one host slab, and the dead ones' must go.
  static void expect_nothing_kept(const Server& server) {
    const double deadline = now() + 20;
    const auto slabs = [] { return count_lines("/proc/self/maps", "stretto-heap"); };
    nap_until([&] {
      ucc_context_progress(server.context());
      return slabs() <= ranks || now() > deadline;
    });
    EXPECT_LE(slabs(), ranks);
  }

  void note_failures() {
    if (testing::Test::HasFailure()) {
      std::fflush(stdout);
      ++job_.failures;
    }
  }

  void await_checked_steps(std::uint64_t masked) {
    for (Rank rank = 0; rank < ranks; ++rank) {
      job_.checked_masks[rank] = none_yet;
      nap_until([&] { return (masked & only(rank)) != 0 || job_.checked_masks[rank] == masked; });
    }
  }

  void kill_soon(Rank rank) {
    usleep(random_() % 5000);
    const pid_t process = job_.processes[rank];
    kill(process, SIGKILL);
    nap_until([process] { return has_exited(process); });
    await_checked_steps(only(rank));
  }

  // Every third loss, the first spare dies too, while it is being admitted.
  void supervise() {
    await_checked_steps(0);
    for (unsigned loss = 1; loss <= losses_; ++loss) {
      const Rank rank = loss <= ranks ? loss - 1 : random_() % ranks;
      job_.vacant_rank = rank;
      kill_soon(rank);
      if (loss % 3 == 0) {
        const unsigned turn = ++job_.spares_started;
        nap_until([&] { return job_.spares_rejoining == turn; });
        kill_soon(rank);
      }
      ++job_.spares_started;
      await_checked_steps(0);
      if (loss % 5 == 0) {
        fmt::print("{} ranks lost and regained in {} steps\n", loss, job_.step.load());
        std::fflush(stdout);
      }
    }
    job_.must_end = true;
  }

  std::string_view transport_;
  Job& job_;
  FolderStore& store_;
  unsigned losses_;
  launch::LocalOob oob_{ranks};
  std::mt19937 random_{static_cast<unsigned>(asked_for("STRETTO_TEST_EP_SEED", 0))};
};

TEST_P(Rejoining, AServingLoopLosesAndRegainsRanks) {
  const auto losses = static_cast<unsigned>(asked_for("STRETTO_TEST_REJOINS", 4));
  ServingLoop loop(GetParam(), *job_, store_, losses);
  const Exits exits =
      on_processes_that_may_die(loop.processes(), deadline_seconds(100 + 10 * losses),
                                [&](const ucc_oob_coll_t& oob) { loop.run(oob.oob_ep); });
  EXPECT_EQ(exits.passed, 1 + ranks);
  EXPECT_EQ(job_->failures, 0);
}

}  // namespace
}  // namespace stretto::test
