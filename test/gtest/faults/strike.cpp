#include "faults/strike.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "base/clock.h"
#include "faults/outcomes.h"
#include "faults/signal_timer.h"
#include "faults/ucx_defects.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

using testing::HasSubstr;

constexpr double request_timeout = 0.25;
constexpr double peer_timeout = 2;

// In memory that all processes of a trial share.
struct Board {
  std::atomic<double> struck_at;
  std::atomic<pid_t> victim_pid;
  std::atomic<Rank> failed;
  std::atomic<bool> victim_is_named;
  std::atomic<bool> victim_is_done;
  std::atomic<bool> ucx_aborted;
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

class StruckRank {
 public:
  StruckRank(const ucc_oob_coll_t& oob, const Scene& scene, Blow blow, std::uint64_t seed,
             Board& board)
      : scene_(scene),
        blow_(blow),
        random_(seed),
        victim_(random_.below(struck_size)),
        board_(board),
        ucx_is_fragile_(spare_fragile_ucx(board.ucx_aborted)),
        member_(oob, options_for(scene, blow)) {}

  void play() {
    const std::jthread cutter =
        prepare_blow(0.02 * static_cast<double>(random_.below(1000)) / 1000);
    ending_ = scene_.other_calls ? scene_.other_calls(member_, random_.below(1 << 30), timeout())
                                 : call_until_failure();
    const double due =
        blow_ == Blow::stop ? ending_.posted_at + request_timeout : board_.struck_at.load();
    board_.delays[member_.rank()] = is_gone(member_.rank()) ? 0 : now() - due;
    if (blow_ == Blow::stop) {
      outlast_stop();
    } else {
      expect_loss();
    }
    EXPECT_LT(member_.run(barrier), UCC_OK);
    if (!is_gone(member_.rank())) {
      go_on_with_survivors();
    }
    ending_.expect_no_late_write();
  }

 private:
  static launch::MemberOptions options_for(const Scene& scene, Blow blow) {
    launch::MemberOptions options = scene.options;
    options.settings.emplace_back("LOG_LEVEL", "fatal");
    if (blow == Blow::cut_link) {
      options.settings.emplace_back("PEER_TIMEOUT", std::to_string(peer_timeout));
    }
    return options;
  }

  double timeout() const { return blow_ == Blow::stop ? request_timeout : 0; }

  bool is_gone(Rank rank) const {
    return blow_ == Blow::cut_link ? rank / 2 != member_.rank() / 2 : rank == victim_;
  }

  // UCX connects two ranks at their first message, and again at their first long one.
  void connect_all_pairs() const {
    for (Rank from = 0; from < struck_size; ++from) {
      for (Rank to = 0; to < struck_size; ++to) {
        if (from != to && (member_.rank() == from || member_.rank() == to)) {
          std::vector<int> values(50'000);
          launch::check(member_.run(between(from, to, values)), "connecting");
        }
      }
    }
  }

  std::jthread prepare_blow(double delay) {
    if (ucx_is_fragile_) {
      connect_all_pairs();
    }
    meet(member_.oob());
    if (member_.rank() != victim_) {
      return {};
    }
    board_.victim_pid = getpid();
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
      require(!board_.ucx_aborted, "UCX has aborted another rank");
      ucc_context_progress(member_.context());
      if (now() > began + 0.005) {
        usleep(500);
      }
    }
  }

  void nap_until(const std::function<bool()>& done) const {
    while (!done()) {
      require(!board_.ucx_aborted, "UCX has aborted another rank");
      usleep(1000);
    }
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
    progress_until([&] { return lost_ranks(member_.team()).size() >= gone.size(); });
    EXPECT_EQ(lost_ranks(member_.team()), gone);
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
  bool ucx_is_fragile_;
  launch::Member member_;

  std::optional<Trial> trial_;
  Ending ending_;
};

void strike(const Scene& scene, Blow blow, std::uint64_t seed, Board& board) {
  launch::run_local_ranks(
      struck_size,
      [&](const ucc_oob_coll_t& oob) {
        setenv("UCX_NET_DEVICES", "lo", 0);
        setenv("UCX_LOG_LEVEL", "fatal", 0);
        scene.enter(oob.oob_ep);
        StruckRank(oob, scene, blow, seed, board).play();
        board.passed += testing::Test::HasFailure() ? 0 : 1;
        return 0;
      },
      {.stop_on_failure = false, .deadline_seconds = asked_for("STRETTO_TEST_DEADLINE", 120)});
}

}  // namespace

void run_trials(Blow blow, const std::function<void(const Strike&)>& set_scene) {
  void* shared =
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(shared, MAP_FAILED);
  const auto trials =
      static_cast<unsigned>(asked_for("STRETTO_TEST_TRIALS", blow == Blow::cut_link ? 1 : 3));
  const auto first = static_cast<unsigned>(asked_for("STRETTO_TEST_FIRST_TRIAL", 0));
  double longest = 0;
  // A trial that UCX aborts shows nothing, and another takes its place.
  const unsigned most_aborts = 2 + trials / 50;
  unsigned aborted_by_ucx = 0;
  unsigned unnamed_stops = 0;
  unsigned seed = first;
  for (; seed < first + trials + aborted_by_ucx && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("trial {}", seed));
    Board& board = *new (shared) Board{};
    on_bare_processes(1, [&](const ucc_oob_coll_t&) {
      set_scene([&](const Scene& scene) { strike(scene, blow, mix(seed, "strike"), board); });
    });
    if (board.ucx_aborted) {
      ++aborted_by_ucx;
      EXPECT_LE(aborted_by_ucx, most_aborts);
      continue;
    }
    EXPECT_EQ(board.passed, struck_size - (blow == Blow::kill ? 1 : 0));
    unnamed_stops += blow == Blow::stop && !board.victim_is_named ? 1 : 0;
    longest = std::max(longest, std::ranges::max(board.delays));
  }
  fmt::print("{} trials: the last survivor failed at most {:.3f} s after {}\n", seed - first,
             longest, blow == Blow::stop ? "its timeout" : "the blow");
  fmt::print("An assertion inside UCX ended {} of them\n", aborted_by_ucx);
  if (blow == Blow::stop) {
    // On a busy machine a call may time out before any rank has come to wait for the victim.
    fmt::print("No survivor named the stopped rank in {} of them\n", unnamed_stops);
    EXPECT_LE(unnamed_stops, (trials + 48) / 50);
  }
  EXPECT_LT(longest, asked_for("STRETTO_TEST_LATEST", 30));
  munmap(shared, sizeof(Board));
}

}  // namespace stretto::test
