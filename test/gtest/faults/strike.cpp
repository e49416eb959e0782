#include "faults/strike.h"

#include <unistd.h>

#include <cmath>
#include <csignal>
#include <fstream>
#include <numeric>
#include <thread>

#include "base/clock.h"
#include "faults/outcomes.h"
#include "faults/signal_timer.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

using testing::HasSubstr;

constexpr double request_timeout = 1;
constexpr double peer_timeout = 2;

// What docs/faults.md promises, counted from the blow or, after a stop, from the timeout.
double promised_seconds(Blow blow) {
  return std::array{1.0, 0.2, peer_timeout + 3}[static_cast<std::size_t>(blow)];
}

// In memory that all processes of a trial share.
struct Board {
  std::atomic<double> struck_at;
  std::atomic<pid_t> victim_pid;
  std::atomic<Rank> failed;
  std::atomic<bool> victim_is_named;
  std::atomic<bool> victim_is_done;
  std::atomic<Rank> passed;
  std::array<double, struck_size> delays;
};

double asked_for(const char* variable, double otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stod(text) : otherwise;
}

bool is_stopped(pid_t process) {
  std::ifstream file(fmt::format("/proc/{}/stat", process));
  std::string line;
  std::getline(file, line);
  return line.find(") T ") != std::string::npos;
}

// Follows how long the thread that makes it has been ready to run while others had the cores.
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
  std::ifstream file(fmt::format("/proc/self/fd/{}", log.get()));
  return {std::istreambuf_iterator<char>(file), {}};
}

class StruckRank {
 public:
  StruckRank(const ucc_oob_coll_t& oob, const Scene& scene, Blow blow, std::uint64_t seed,
             Board& board, const Descriptor& log)
      : scene_(scene),
        blow_(blow),
        random_(seed),
        victim_(random_.below(struck_size)),
        board_(board),
        log_(log),
        member_(oob, options_for(scene, blow)) {}

  void play() {
    // Every order of magnitude is as likely, so that many blows fall while ranks still connect.
    const double delay = 5e-5 * std::pow(1000.0, static_cast<double>(random_.below(1000)) / 1000);
    CoreWaits core_waits;
    const std::jthread cutter = prepare_blow(delay);
    ending_ = work_until_failure();
    const double ended_at = now();
    const double due =
        blow_ == Blow::stop ? ending_.posted_at + request_timeout : board_.struck_at.load();
    if (!is_gone(member_.rank())) {
      const double waited = board_.delays[member_.rank()] = ended_at - due;
      EXPECT_LT(waited - core_waits.seconds_since(due), promised_seconds(blow_));
    }
    if (blow_ == Blow::stop) {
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
    ending_.expect_no_late_write();
  }

 private:
  static launch::MemberOptions options_for(const Scene& scene, Blow blow) {
    launch::MemberOptions options = scene.options;
    // Creation has no timeout short enough to try a stop on it.
    options.defers_team = blow != Blow::stop;
    if (blow == Blow::cut_link) {
      options.settings.emplace_back("PEER_TIMEOUT", std::to_string(peer_timeout));
    }
    return options;
  }

  double timeout() const { return blow_ == Blow::stop ? request_timeout : 0; }

  bool is_gone(Rank rank) const {
    return blow_ == Blow::cut_link ? rank / 2 != member_.rank() / 2 : rank == victim_;
  }

  std::jthread prepare_blow(double delay) {
    if (member_.rank() == victim_) {
      board_.victim_pid = getpid();
    }
    meet(member_.oob());
    if (member_.rank() != victim_) {
      return {};
    }
    board_.struck_at = now() + delay;
    if (blow_ == Blow::cut_link) {
      return std::jthread([this, delay] {
        usleep(static_cast<useconds_t>(delay * 1e6));
        scene_.cut_link();
        board_.struck_at = now();
      });
    }
    signal_after(delay, blow_ == Blow::kill ? SIGKILL : SIGSTOP);
    return {};
  }

  // Long waits nap, so that trials can run side by side.
  void progress_until(const std::function<bool()>& done) const {
    for (const double began = now(); !done();) {
      ucc_context_progress(member_.context());
      if (now() > began + 0.005) {
        usleep(500);
      }
    }
  }

  void nap_until(const std::function<bool()>& done) const {
    while (!done()) {
      usleep(1000);
    }
  }

  Ending work_until_failure() {
    try {
      if (member_.team() == nullptr) {
        member_.create_team();
      }
    } catch (const launch::StatusError& error) {
      EXPECT_EQ(error.status, UCC_ERR_IO_ERROR);
      return {.message = read_log(log_), .expect_no_late_write = [] {}};
    }
    return scene_.other_calls ? scene_.other_calls(member_, random_.below(1 << 30), timeout())
                              : call_until_failure();
  }

  Ending call_until_failure() {
    double posted_at = 0;
    do {
      const Op op = scene_.ops[random_.below(scene_.ops.size())];
      const std::size_t most_count =
          std::min<std::size_t>(random_.pick({20, 3000, 100'000}), scene_.most_count);
      Case test = random_case(op, struck_size, random_.below(1 << 30), most_count);
      test.runs = 1;
      test.count = std::max<std::size_t>(test.count, 1);
      test.timeout_seconds = timeout();
      trial_.emplace(test, member_.rank()).init(member_.team());
      EXPECT_THAT(trial_->choice(), testing::StartsWith(scene_.transport));
      launch::check(trial_->post(), "posting");
      posted_at = now();
      progress_until([&] { return trial_->status() != UCC_INPROGRESS; });
    } while (trial_->status() == UCC_OK && (trial_->verify(), true));
    trial_->accept_result();
    return {posted_at, stretto_request_error(trial_->request()),
            [this] { trial_->verify_buffers(); }};
  }

  void expect_loss() {
    std::vector<Rank> gone = all_ranks(struck_size);
    std::erase_if(gone, [&](Rank rank) { return !is_gone(rank); });
    if (blow_ == Blow::kill) {
      EXPECT_THAT(ending_.message,
                  testing::ContainsRegex(fmt::format("rank {} \\([^,]+, pid {}\\)", victim_,
                                                     board_.victim_pid.load())));
    } else {
      EXPECT_THAT(ending_.message,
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
      nap_until([&] { return board_.failed == struck_size; });
      board_.victim_is_done = true;
      return;
    }
    EXPECT_THAT(ending_.message, HasSubstr("timed out after"));
    // Each names the ranks that it waited for, and some only wait for another survivor.
    if (testing::Value(ending_.message,
                       testing::ContainsRegex(fmt::format("(for|,) rank {} \\(", victim_)))) {
      board_.victim_is_named = true;
    }
    if (++board_.failed == struck_size - 1) {
      nap_until([&] { return board_.victim_pid != 0 && is_stopped(board_.victim_pid); });
      ++board_.failed;
      kill(board_.victim_pid, SIGCONT);
    }
    progress_until([&] { return board_.victim_is_done.load(); });
  }

  void go_on_with_survivors() const {
    std::vector<Rank> survivors = all_ranks(struck_size);
    std::erase_if(survivors, [&](Rank rank) { return is_gone(rank); });
    ucc_team_params_t params{.mask = UCC_TEAM_PARAM_FIELD_EP_MAP};
    params.ep_map = {.type = UCC_EP_MAP_ARRAY,
                     .ep_num = survivors.size(),
                     .array = {survivors.data(), sizeof(Rank)}};
    ucc_team_h team = member_.make_team(params);
    for (const Op op : {Op::alltoall, Op::allreduce}) {
      Trial trial({.op = op,
                   .size = static_cast<Rank>(survivors.size()),
                   .count = op == Op::alltoall ? 7U : 50'000U},
                  std::ranges::find(survivors, member_.rank()) - survivors.begin());
      trial.init(team);
      launch::check(trial.post(), "posting");
      progress_until([&] { return trial.status() != UCC_INPROGRESS; });
      EXPECT_STREQ(stretto_request_error(trial.request()), "");
      trial.verify();
    }
    EXPECT_EQ(ucc_team_destroy(team), UCC_OK);
  }

  const Scene& scene_;
  Blow blow_;
  Random random_;
  Rank victim_;
  Board& board_;
  const Descriptor& log_;
  launch::Member member_;

  std::optional<Trial> trial_;
  Ending ending_;
};

// What the ranks log is shown only if the trial fails.
void strike(const Scene& scene, Blow blow, std::uint64_t seed, Board& board) {
  std::array<Descriptor, struck_size> logs;
  std::ranges::generate(logs, [] { return Descriptor::anonymous_file("log", 0); });
  const int status = launch::run_local_ranks(
      struck_size,
      [&](const ucc_oob_coll_t& oob) {
        setenv("UCX_LOG_FILE", "stderr", 0);
        dup2(logs[oob.oob_ep].get(), STDERR_FILENO);
        scene.enter(oob.oob_ep);
        StruckRank(oob, scene, blow, seed, board, logs[oob.oob_ep]).play();
        board.passed += testing::Test::HasFailure() ? 0 : 1;
        return 0;
      },
      {.stop_on_failure = false, .deadline_seconds = asked_for("STRETTO_TEST_DEADLINE", 120)});
  EXPECT_EQ(status, blow == Blow::kill ? 128 + SIGKILL : 0);
  EXPECT_EQ(board.passed, struck_size - (blow == Blow::kill ? 1 : 0));
  EXPECT_EQ(board.victim_is_named, blow == Blow::stop);
  for (Rank rank = 0; rank < struck_size && testing::Test::HasFailure(); ++rank) {
    fmt::print("The log of rank {}:\n{}", rank, read_log(logs[rank]));
  }
}

}  // namespace

const char* name_of(Blow blow) {
  return std::array{"kill", "stop", "cut_link"}[static_cast<std::size_t>(blow)];
}

double run_trial(Blow blow, const SetScene& set_scene, unsigned seed) {
  SCOPED_TRACE(fmt::format("trial {}", seed));
  const Mapping shared(Descriptor::anonymous_file("trial", sizeof(Board)), 0, sizeof(Board));
  Board& board = *new (shared.bytes().data()) Board{};
  on_bare_processes(1, [&](const ucc_oob_coll_t&) {
    set_scene([&](const Scene& scene) { strike(scene, blow, mix(seed, "strike"), board); });
  });
  return std::ranges::max(board.delays);
}

std::vector<unsigned> trial_seeds(unsigned usual) {
  std::vector<unsigned> seeds(static_cast<std::size_t>(asked_for("STRETTO_TEST_TRIALS", usual)));
  std::iota(seeds.begin(), seeds.end(),
            static_cast<unsigned>(asked_for("STRETTO_TEST_FIRST_TRIAL", 0)));
  return seeds;
}

void run_trials(Blow blow, const SetScene& set_scene) {
  for (const unsigned seed : trial_seeds(std::array{4, 2, 1}[static_cast<std::size_t>(blow)])) {
    if (!testing::Test::HasFailure()) {
      run_trial(blow, set_scene, seed);
    }
  }
}

}  // namespace stretto::test
