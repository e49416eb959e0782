#include "faults/fault_injection.h"

#include <unistd.h>

#include <cmath>
#include <csignal>
#include <fstream>
#include <numeric>
#include <thread>

#include "base/clock.h"
#include "faults/outcomes.h"
#include "faults/signal_timer.h"
#include "support/files.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

using testing::HasSubstr;

constexpr double request_timeout = 1;

bool is_silent(FaultKind fault, const TrialSetup& setup) {
  return fault == FaultKind::cut_link || (fault == FaultKind::kill && setup.kills_may_be_silent);
}

// The delays of docs/reference/faults.md, from the fault or, after a stop, from the timeout.
double promised_seconds(FaultKind fault, const TrialSetup& setup) {
  if (is_silent(fault, setup)) {
    return setup.peer_timeout + 3;
  }
  // An RDMA transfer to a stopped rank runs on for UCC_TL_UCP_LINGER.
  const double linger = std::getenv("STRETTO_TEST_IN_VERBS_GUEST") != nullptr ? 1 : 0;
  return fault == FaultKind::kill ? 1 : 0.2 + linger;
}

bool may_abort(const TrialSetup& setup, Rank rank) {
  return setup.tolerated_abort != nullptr && rank >= 2;
}

// The state that all processes of a trial share.
struct SharedState {
  std::atomic<double> fault_time;
  std::atomic<pid_t> victim_pid;
  std::atomic<Rank> failed;
  std::atomic<bool> victim_is_named;
  std::atomic<bool> victim_is_done;
  std::array<double, trial_ranks> delays;
  std::array<bool, trial_ranks> has_passed;
};

// A sampler of how long its creating thread has been ready to run while others had the cores.
class CoreWaits {
 public:
  double seconds_since(double time) {
    const double last = total();
    sampler_ = {};
    const auto first = std::ranges::lower_bound(samples_, time, {}, &Sample::time);
    return first == samples_.end() ? 0 : std::max(0.0, last - first->total);
  }

 private:
  struct Sample {
    double time;
    double total;
  };

  double total() const {
    double running = 0;
    double waiting = 0;
    std::ifstream(path_) >> running >> waiting;
    return 1e-9 * waiting;
  }

  std::string path_ = fmt::format("/proc/self/task/{}/schedstat", gettid());
  std::vector<Sample> samples_;
  std::jthread sampler_{[this](const std::stop_token& stop) {
    for (; !stop.stop_requested(); usleep(10'000)) {
      samples_.push_back({now(), total()});
    }
  }};
};

std::string read_log(const Descriptor& log) {
  return read_file(fmt::format("/proc/self/fd/{}", log.get()));
}

// One rank of a trial. It runs calls until the fault, and then checks its errors and its recovery.
class TrialRank {
 public:
  TrialRank(const ucc_oob_coll_t& oob, const TrialSetup& setup, FaultKind fault, std::uint64_t seed,
            SharedState& state, const Descriptor& log)
      : setup_(setup),
        fault_(fault),
        random_(seed),
        victim_(random_.below(setup.tolerated_abort != nullptr ? 2 : trial_ranks)),
        state_(state),
        log_(log),
        member_(oob, options_for(setup, fault)) {}

  void run() {
    // Every order of magnitude is as likely, so that many faults come while ranks still connect.
    const double delay =
        setup_.earliest *
        std::pow(setup_.latest / setup_.earliest, static_cast<double>(random_.below(1000)) / 1000);
    CoreWaits core_waits;
    const std::jthread cutter = schedule_fault(delay);
    failed_call_ = work_until_failure();
    const double ended_at = now();
    const double due = fault_ == FaultKind::stop ? failed_call_.posted_at + request_timeout
                                                 : state_.fault_time.load();
    if (!is_gone(member_.rank())) {
      const double waited = state_.delays[member_.rank()] = ended_at - due;
      EXPECT_LT(waited - core_waits.seconds_since(due), promised_seconds(fault_, setup_));
    }
    if (may_abort(setup_, member_.rank())) {
      return failed_call_.expect_no_late_write();
    }
    if (fault_ == FaultKind::stop) {
      outlast_stop();
    } else {
      expect_loss();
    }
    if (member_.team() != nullptr) {
      EXPECT_LT(member_.run(barrier), UCC_OK);
    }
    if (!is_gone(member_.rank())) {
      go_on_with_survivors();
    }
    failed_call_.expect_no_late_write();
  }

 private:
  static launch::MemberOptions options_for(const TrialSetup& setup, FaultKind fault) {
    launch::MemberOptions options = setup.options;
    // Creation has no timeout short enough to try a stop on it.
    options.defers_team = fault != FaultKind::stop;
    if (is_silent(fault, setup)) {
      options.settings.emplace_back("PEER_TIMEOUT", std::to_string(setup.peer_timeout));
    }
    return options;
  }

  double timeout() const { return fault_ == FaultKind::stop ? request_timeout : 0; }

  bool is_gone(Rank rank) const {
    return fault_ == FaultKind::cut_link ? rank / 2 != member_.rank() / 2 : rank == victim_;
  }

  std::jthread schedule_fault(double delay) {
    if (member_.rank() == victim_) {
      state_.victim_pid = getpid();
    }
    oob_barrier(member_.oob());
    if (member_.rank() != victim_) {
      return {};
    }
    state_.fault_time = now() + delay;
    if (fault_ == FaultKind::cut_link) {
      return std::jthread([this, delay] {
        usleep(static_cast<useconds_t>(delay * 1e6));
        setup_.cut_link();
        state_.fault_time = now();
      });
    }
    signal_after(delay, fault_ == FaultKind::kill ? SIGKILL : SIGSTOP);
    return {};
  }

  // Long waits sleep, so that trials can run side by side.
  void progress_until(const std::function<bool()>& done) const {
    for (const double began = now(); !done();) {
      ucc_context_progress(member_.context());
      if (now() > began + 0.005) {
        usleep(500);
      }
    }
  }

  void sleep_until(const std::function<bool()>& done) const {
    while (!done()) {
      usleep(1000);
    }
  }

  FailedCall work_until_failure() {
    try {
      if (member_.team() == nullptr) {
        member_.create_team();
      }
    } catch (const launch::StatusError& error) {
      EXPECT_EQ(error.status, UCC_ERR_IO_ERROR);
      return {.message = read_log(log_), .expect_no_late_write = [] {}};
    }
    return setup_.other_calls ? setup_.other_calls(member_, random_.below(1 << 30), timeout())
                              : call_until_failure();
  }

  FailedCall call_until_failure() {
    double posted_at = 0;
    do {
      const Op op = setup_.ops[random_.below(setup_.ops.size())];
      const std::size_t max_count =
          std::min<std::size_t>(random_.pick({20, 3000, 100'000}), setup_.max_count);
      Case test = random_case(op, trial_ranks, random_.below(1 << 30), max_count);
      test.runs = 1;
      test.count = std::max<std::size_t>(test.count, 1);
      test.timeout_seconds = timeout();
      checked_call_.emplace(test, member_.rank()).init(member_.team());
      EXPECT_THAT(checked_call_->choice(), testing::StartsWith(setup_.transport));
      launch::check(checked_call_->post(), "posting");
      posted_at = now();
      progress_until([&] { return checked_call_->status() != UCC_INPROGRESS; });
    } while (checked_call_->status() == UCC_OK && (checked_call_->verify(), true));
    checked_call_->accept_result();
    return {posted_at, stretto_request_error(checked_call_->request()),
            [this] { checked_call_->verify_buffers(); }};
  }

  void expect_loss() {
    std::vector<Rank> gone = all_ranks(trial_ranks);
    std::erase_if(gone, [&](Rank rank) { return !is_gone(rank); });
    if (fault_ == FaultKind::kill) {
      EXPECT_THAT(failed_call_.message,
                  testing::ContainsRegex(fmt::format("rank {} \\([^,]+, pid {}\\)", victim_,
                                                     state_.victim_pid.load())));
    } else {
      EXPECT_THAT(failed_call_.message,
                  testing::ContainsRegex(fmt::format("rank [{}{}] \\(", gone[0], gone[1])));
    }
    if (member_.team() != nullptr) {
      progress_until([&] { return lost_ranks(member_.team()).size() >= gone.size(); });
      EXPECT_EQ(lost_ranks(member_.team()), gone);
    }
  }

  // The victim goes on once all others have given up. It must fail too, and write to none of them.
  void outlast_stop() {
    if (member_.rank() == victim_) {
      sleep_until([&] { return state_.failed == trial_ranks; });
      state_.victim_is_done = true;
      return;
    }
    EXPECT_THAT(failed_call_.message, HasSubstr("timed out after"));
    // Each names the ranks that it waited for, and some only wait for another survivor.
    if (testing::Value(failed_call_.message,
                       testing::ContainsRegex(fmt::format("(for|,) rank {} \\(", victim_)))) {
      state_.victim_is_named = true;
    }
    if (++state_.failed == trial_ranks - 1) {
      sleep_until([&] { return state_.victim_pid != 0 && is_stopped(state_.victim_pid); });
      ++state_.failed;
      kill(state_.victim_pid, SIGCONT);
    }
    progress_until([&] { return state_.victim_is_done.load(); });
  }

  void go_on_with_survivors() const {
    std::vector<Rank> survivors = all_ranks(trial_ranks);
    std::erase_if(survivors, [&](Rank rank) { return is_gone(rank); });
    ucc_team_h team = member_.make_team(
        {.mask = UCC_TEAM_PARAM_FIELD_EP_MAP, .ep_map = launch::map_of(survivors)});
    for (const Op op : {Op::alltoall, Op::allreduce}) {
      CheckedCall checked_call({.op = op,
                                .size = static_cast<Rank>(survivors.size()),
                                .count = op == Op::alltoall ? 7U : 50'000U},
                               std::ranges::find(survivors, member_.rank()) - survivors.begin());
      checked_call.init(team);
      launch::check(checked_call.post(), "posting");
      progress_until([&] { return checked_call.status() != UCC_INPROGRESS; });
      EXPECT_STREQ(stretto_request_error(checked_call.request()), "");
      checked_call.verify();
    }
    EXPECT_EQ(ucc_team_destroy(team), UCC_OK);
  }

  const TrialSetup& setup_;
  FaultKind fault_;
  Random random_;
  Rank victim_;
  SharedState& state_;
  const Descriptor& log_;
  launch::Member member_;

  std::optional<CheckedCall> checked_call_;
  FailedCall failed_call_;
};

// What the ranks log is shown only if the trial fails.
void run_with_fault(const TrialSetup& setup, FaultKind fault, std::uint64_t seed,
                    SharedState& state) {
  std::array<Descriptor, trial_ranks> logs;
  std::ranges::generate(logs, [] { return Descriptor::anonymous_file("log", 0); });
  const Exits exits =
      on_processes_that_may_die(trial_ranks, deadline_seconds(120), [&](const ucc_oob_coll_t& oob) {
        setenv("UCX_LOG_FILE", "stderr", 0);
        dup2(logs[oob.oob_ep].get(), STDERR_FILENO);
        if (fault == FaultKind::cut_link) {
          exempt_ucx_leaks();
        }
        setup.enter(oob.oob_ep);
        TrialRank(oob, setup, fault, seed, state, logs[oob.oob_ep]).run();
        state.has_passed[oob.oob_ep] = !testing::Test::HasFailure();
      });
  if (setup.tolerated_abort != nullptr && exits.status == 128 + SIGABRT) {
    for (Rank rank = 0; rank < trial_ranks; ++rank) {
      if (!state.has_passed[rank]) {
        EXPECT_TRUE(may_abort(setup, rank)) << "rank " << rank;
        EXPECT_THAT(read_log(logs[rank]), testing::ContainsRegex(setup.tolerated_abort));
        fmt::print("tolerated: the abort of rank {}\n", rank);
      }
    }
  } else {
    EXPECT_EQ(exits.status, fault == FaultKind::kill ? 128 + SIGKILL : 0);
    EXPECT_EQ(exits.passed, trial_ranks - (fault == FaultKind::kill ? 1 : 0));
  }
  EXPECT_EQ(state.victim_is_named, fault == FaultKind::stop);
  for (Rank rank = 0; rank < trial_ranks && testing::Test::HasFailure(); ++rank) {
    fmt::print("The log of rank {}:\n{}", rank, read_log(logs[rank]));
  }
}

}  // namespace

const char* name_of(FaultKind fault) {
  return std::array{"kill", "stop", "cut_link"}[static_cast<std::size_t>(fault)];
}

double run_trial(FaultKind fault, const PrepareTrial& prepare, unsigned seed) {
  SCOPED_TRACE(fmt::format("trial {}", seed));
  const Shared<SharedState> state;
  on_bare_processes(1, [&](const ucc_oob_coll_t&) {
    prepare([&](const TrialSetup& setup) {
      run_with_fault(setup, fault, mix(seed, "strike"), *state);
    });
  });
  return std::ranges::max(state->delays);
}

std::vector<unsigned> trial_seeds(unsigned usual) {
  std::vector<unsigned> seeds(asked_for("STRETTO_TEST_TRIALS", usual));
  std::iota(seeds.begin(), seeds.end(),
            static_cast<unsigned>(asked_for("STRETTO_TEST_FIRST_TRIAL", 0)));
  return seeds;
}

void run_trials(FaultKind fault, const PrepareTrial& prepare) {
  for (const unsigned seed : trial_seeds(std::array{4, 2, 1}[static_cast<std::size_t>(fault)])) {
    if (!testing::Test::HasFailure()) {
      run_trial(fault, prepare, seed);
    }
  }
}

}  // namespace stretto::test
