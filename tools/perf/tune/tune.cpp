#include "perf/tune/tune.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <deque>

#include "api/handles.h"
#include "base/text.h"
#include "core/registry.h"
#include "core/selector.h"
#include "perf/flow.h"
#include "perf/report.h"
#include "perf/results_file.h"
#include "perf/statistics.h"
#include "perf/tune/race.h"
#include "perf/tune/rules.h"
#include "perf/tune/steps.h"

namespace stretto::perf {
namespace {

// A step, with the result of measuring it.
struct Step : TuningStep {
  std::size_t winner = 0;
  std::string choice = {};  // The winner's.
  Runner* fastest = nullptr;
};

// One algorithm of one transport, with a runner in which it is forced.
struct ForcedAlgorithm {
  const TransportScores* tl;
  const Algorithm* algorithm;
  std::unique_ptr<Runner> runner;  // With that algorithm forced.

  std::string name() const { return fmt::format("tl/{} {}", tl->transport, algorithm->name); }
};

// The other algorithms for GPU memory wait for the host.
bool can_be_captured(std::string_view choice) {
  return choice.starts_with("tl/nccl ") ||
         (choice.starts_with("tl/cuda ") && !choice.ends_with(" copy_engine"));
}

// The driver of --tune. It times every algorithm at each size, saves the wins, and checks the saved
// file.
class Tuner {
 public:
  Tuner(const Family& family, const Options& options, const ucc_oob_coll_t& oob,
        unsigned local_rank)
      : family_(family),
        options_(options),
        oob_(oob),
        local_rank_(local_rank),
        op_(op_named(options.operation)),
        memory_(MemoryKind(options.memory)),
        before_(make_runner()),
        team_(*before_->job().member().team()->team()) {
    for (const TuningStep& step : tuning_steps(op_, options)) {
      steps_.push_back({step});
    }
    list_candidates();
  }

  Results run() {
    print(fmt::format("Tuning {} on {} memory for [{}]: {} algorithms, {} rounds\n\n",
                      options_.operation, name_of(memory_), TeamFilter(team_.shape()).text(),
                      candidates_.size(), rounds_per_size));
    print(fmt::format("{:>7}{:>7}  {:<28}{:>10}  {:<28}{:>10}{:>9}\n", "Step", "Size",
                      "Chosen so far", "us", "Fastest", "us", "Speedup"));
    for (std::size_t place = 0; place < steps_.size(); ++place) {
      decide(place);
    }
    save();
    confirm();
    return std::move(results_);
  }

 private:
  std::unique_ptr<Runner> make_runner(const launch::MemberOptions& settings = {}) const {
    return std::make_unique<Runner>(family_, options_, oob_, local_rank_, settings);
  }

  void print(const std::string& text) const {
    if (oob_.oob_ep == 0 && !options_.results_to_stdout()) {
      write_text("-", "", text);
    }
  }

  void list_candidates() {
    const Context::Entered entered(team_.context());
    Selector& selector = core_of(team_.context()).selector();
    for (const KnownTransport& known : Registry::instance().transports()) {
      if (selector.allows(known.transport) && known.transport.serves(team_.shape())) {
        const TransportScores& tl =
            tls_.emplace_back(selector.scores_of(known.transport, team_.shape()));
        for (const Algorithm* algorithm : tl.algorithms) {
          if (algorithm->op == op_ && (algorithm->memory & only(memory_)) != 0 &&
              algorithm->runs_as.empty()) {
            candidates_.push_back({&tl, algorithm});
          }
        }
      }
    }
  }

  // Null for each whose transport declines the step's calls. A rule holds under capture too, so
  // where the present choice can be captured, only such algorithms may replace it.
  std::vector<Runner*> eligible_for(const Step& step) {
    const bool keeps_graphs = !options_.without_graphs && can_be_captured(before_->choice());
    std::vector<Runner*> runners;
    for (ForcedAlgorithm& candidate : candidates_) {
      if (keeps_graphs && !can_be_captured(candidate.name())) {
        runners.push_back(nullptr);
        continue;
      }
      if (!candidate.runner) {
        candidate.runner =
            make_runner({{{fmt::format("TL_{}_TUNE", upper(candidate.tl->transport)),
                           fmt::format("{}:{}:@{}:inf", options_.operation, name_of(memory_),
                                       candidate.algorithm->name)}}});
      }
      candidate.runner->prepare(step.count);
      const bool runs = candidate.runner->choice() == candidate.name();
      runners.push_back(runs ? candidate.runner.get() : nullptr);
      if (runs && std::find(eligible_tls_.begin(), eligible_tls_.end(), candidate.tl) ==
                      eligible_tls_.end()) {
        eligible_tls_.push_back(candidate.tl);
      }
    }
    return runners;
  }

  // The index of the algorithm that the selector takes now. With none, as for a call that is staged
  // through the host, the unforced runner joins the race.
  std::size_t find_baseline(const Step& step, std::vector<Runner*>& runners) const {
    const SelectionKey key{op_, memory_, step.size, team_.size()};
    for (std::size_t place = 0; place < candidates_.size(); ++place) {
      if (runners[place] != nullptr && runners[place]->choice() == before_->choice() &&
          score_call(*candidates_[place].tl, key).score > 0) {
        runners.push_back(nullptr);
        return place;
      }
    }
    runners.push_back(before_.get());
    return candidates_.size();
  }

  void decide(std::size_t place) {
    Step& step = steps_[place];
    before_->prepare(step.count);
    std::vector<Runner*> runners = eligible_for(step);
    const std::size_t baseline = find_baseline(step, runners);
    const std::vector<Rounds> times = race(runners, baseline);
    const auto gain = [&](std::size_t runner) { return speedup(times[runner], times[baseline]); };
    step.winner = pick_winner(times, baseline,
                              place > 0 ? std::optional(steps_[place - 1].winner) : std::nullopt);
    step.choice = runners[step.winner]->choice();

    std::size_t fastest = baseline;
    for (std::size_t other = 0; other < runners.size(); ++other) {
      if (runners[other] != nullptr) {
        keep_rounds(*runners[other], /*loaded_back=*/false);
      }
      if (times[other].size() == rounds_per_size) {
        fastest = gain(other) > gain(fastest) ? other : fastest;
      }
    }
    step.fastest = runners[fastest];
    std::string remark = fastest != baseline ? "  within the noise" : "";
    if (step.winner != baseline) {
      const ForcedAlgorithm& winner = candidates_[step.winner];
      wins_.push_back({winner.tl, winner.algorithm, step.sizes, gain(step.winner)});
      remark = "  now " + step.choice;
    }
    print(fmt::format("{}  {:<28}{:>10.2f}  {:<28}{:>10.2f}{:>9.2f}{}\n", progress(place),
                      runners[baseline]->choice(), median_of(times[baseline]),
                      runners[fastest]->choice(), median_of(times[fastest]), gain(fastest),
                      remark));
  }

  void keep_rounds(const Runner& runner, bool loaded_back) {
    const bool forced =
        std::any_of(candidates_.begin(), candidates_.end(),
                    [&](const ForcedAlgorithm& one) { return one.runner.get() == &runner; });
    for (const Result& round : runner.rows()) {
      auto& figures = results_.rows.emplace_back(round).figures;
      figures.emplace_back("race_us", runner.time_of(round));
      figures.emplace_back("forced", forced);
      figures.emplace_back("loaded_back", loaded_back);
    }
  }

  std::string progress(std::size_t place) const {
    const Step& step = steps_[place];
    return fmt::format("{:>7}{:>7}", fmt::format("{}/{}", place + 1, steps_.size()),
                       step.count ? size_text(step.size) : "any");
  }

  // Appending loses nothing that the file holds, and later lines win.
  void save() const {
    if (wins_.empty()) {
      print(fmt::format("\nNo win exceeds the noise, so {} is unchanged.\n", options_.tune_path));
      return;
    }
    const std::string section = section_for(wins_, eligible_tls_, memory_, team_.shape());
    if (oob_.oob_ep == 0) {
      write_text(options_.tune_path, "a",
                 fmt::format("\n# From ucc_perftest --tune.\n{}", section));
    }
    before_->job().oob_barrier();
    print(fmt::format("\nAdded to {}:\n{}", options_.tune_path, section));
  }

  // Loads the file as a program would, and races its choices against the fastest of each size.
  // The rounds are new, since the best of many noisy times is too good.
  void confirm() {
    const std::unique_ptr<Runner> after = make_runner();
    print(fmt::format("\n{:>7}{:>7}  {:<28}{:>10}  {:<28}{:>10}{:>9}\n", "Step", "Size",
                      "Loaded back", "us", "Best forced", "us", "Ratio"));
    double worst = 0;
    for (std::size_t place = 0; place < steps_.size(); ++place) {
      const Step& step = steps_[place];
      after->prepare(step.count);
      require(after->choice() == step.choice,
              "with {} loaded, size {} goes to {}, not to {}. `ucc_info --explain` names the line "
              "that wins",
              options_.tune_path, step.size, after->choice(), step.choice);
      step.fastest->prepare(step.count);
      const std::vector<Rounds> times = race(std::array{after.get(), step.fastest}, 0);
      keep_rounds(*after, /*loaded_back=*/true);
      keep_rounds(*step.fastest, /*loaded_back=*/true);
      const double ratio = speedup(times[1], times[0]);
      worst = std::max(worst, ratio);
      print(fmt::format("{}  {:<28}{:>10.2f}  {:<28}{:>10.2f}{:>9.2f}\n", progress(place),
                        step.choice, median_of(times[0]), step.fastest->choice(),
                        median_of(times[1]), ratio));
    }
    print(fmt::format(
        "\nAt worst, the selector's choice takes {:.2f} times as long as the best forced one.\n",
        worst));
    after->job().oob_barrier();  // A slower rank may still need this one's contexts.
  }

  const Family& family_;
  const Options& options_;
  const ucc_oob_coll_t& oob_;
  const unsigned local_rank_;
  const Op op_;
  const MemoryKind memory_;
  std::vector<Step> steps_;
  const std::unique_ptr<Runner> before_;  // Under the file as it was.
  Team& team_;
  std::deque<TransportScores> tls_;
  std::vector<const TransportScores*> eligible_tls_;  // Those that took some call.
  std::vector<ForcedAlgorithm> candidates_;
  std::vector<Win> wins_;
  Results results_;
};

}  // namespace

void validate_tuning(const Options& options) {
  require(static_cast<std::size_t>(op_named(options.operation)) < collective_count,
          "--tune takes one of the {} collectives, not {}", collective_count, options.operation);
  require(options.tune_path != "-" && lower(options.tune_path) != "auto",
          "--tune needs the name of a file, not '{}'", options.tune_path);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name =
        std::string_view(*entry).substr(0, std::string_view(*entry).find('='));
    require(!name.starts_with("UCC_") || !name.ends_with("_TUNE"),
            "{} would win over the file that --tune writes. Unset it, or move it into {}", name,
            options.tune_path);
  }
}

Results run_tuning(const Family& family, Options options, const ucc_oob_coll_t& oob,
                   unsigned local_rank) {
  choose_default_counts(op_named(options.operation), options);
  if (oob.oob_ep == 0) {
    write_text(options.tune_path, "a", "");
  }
  const char created = 1;
  launch::oob_allgather(oob, &created, std::string(oob.n_oob_eps, 0).data(), sizeof created);
  setenv("UCC_CONFIG_FILE", options.tune_path.c_str(), 1);
  return Tuner(family, options, oob, local_rank).run();
}

}  // namespace stretto::perf
