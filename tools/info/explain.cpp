#include "info/explain.h"

#include <algorithm>

#include "config/core_settings.h"
#include "core/context.h"
#include "core/registry.h"
#include "core/selector.h"

namespace stretto::info {
namespace {

std::string source_of(const TuneRule* rule) {
  return rule == nullptr ? "the transport's default"
                         : fmt::format("{}, rule '{}'", rule->origin, rule->text);
}

class Explanation {
 public:
  Explanation(const Config& config, const Question& question)
      : question_(question),
        situation_{question.op, question.memory, question.size, question.shape.size},
        selector_(config) {
    if (!question.assume_devices) {
      Config alone = config;
      alone.set("NODE_MAP", "", "ucc_info");
      context_.emplace(std::move(alone), false, std::nullopt);
    }
    for (const KnownTransport& known : Registry::instance().transports()) {
      consider(known.transport);
    }
    // The order in which a team holds its transports, which breaks ties.
    std::sort(offers_.begin(), offers_.end(), [](const Offer& one, const Offer& other) {
      return std::pair(other.score, one.transport) < std::pair(one.score, other.transport);
    });
  }

  std::string candidates() const {
    const ScoreTable table(offers_, situation_.team_size);
    std::string text;
    int number = 0;
    for (const Candidate& candidate :
         table.candidates(situation_.op, situation_.memory, situation_.size)) {
      const Offer& offer = offers_[candidate.offer];
      const Bid bid = bid_of(offer, situation_);
      const auto pick = std::find_if(bid.picks.begin(), bid.picks.end(), [&](const Bid::Pick& one) {
        return one.algorithm == candidate.algorithm;
      });
      text +=
          fmt::format("  {}. tl/{} {}, score {}\n       score from {}\n       algorithm from {}\n",
                      ++number, offer.transport, candidate.algorithm->name, candidate.score,
                      source_of(bid.score_rule), source_of(pick->rule));
    }
    return text;
  }

  const std::string& skipped() const { return skipped_; }

 private:
  void consider(const Transport& transport) {
    Offer offer = selector_.offer_of(transport, question_.shape);
    const Bid bid = bid_of(offer, situation_);
    if (const std::string reason = obstacle(transport, bid); !reason.empty()) {
      skipped_ += fmt::format("  tl/{}: {}\n", offer.transport, reason);
      return;
    }
    for (const Bid::Pick& pick : bid.unable) {
      skipped_ += fmt::format("  tl/{} {}: it does not take {} memory. It is named by {}\n",
                              offer.transport, pick.algorithm->name, name_of(situation_.memory),
                              source_of(pick.rule));
    }
    note_overruled(offer);
    offers_.push_back(std::move(offer));
  }

  std::string obstacle(const Transport& transport, const Bid& bid) const {
    if (const Config::Entry* list = selector_.excluded_by(transport)) {
      return fmt::format("excluded by {}={}", list->origin, list->value);
    }
    if (!transport.serves(question_.shape)) {
      return "it does not serve a team of this shape";
    }
    if (bid.picks.empty()) {
      return fmt::format("it has no {} on {} memory", name_of(situation_.op),
                         name_of(situation_.memory));
    }
    if (bid.score == 0) {
      return "score 0 from " + source_of(bid.score_rule);
    }
    if (!is_open(transport)) {
      return "it does not open here. It lacks its device, or is off until a rule gives it a score "
             "(--assume-devices counts it)";
    }
    return "";
  }

  bool is_open(const Transport& transport) const {
    return !context_ ||
           std::any_of(context_->transports().begin(), context_->transports().end(),
                       [&](const OpenTransport& open) { return open.transport == &transport; });
  }

  void note_overruled(const Offer& offer) {
    const TuneRule* winner = nullptr;
    for (const TuneRule& rule : offer.user_rules) {
      if (rule.covers(situation_) && winner == nullptr) {
        winner = &rule;
      } else if (rule.covers(situation_)) {
        skipped_ += fmt::format("  {}: overruled by {}\n", source_of(&rule), winner->origin);
      }
    }
  }

  const Question& question_;
  const Situation situation_;
  Selector selector_;
  std::optional<Context> context_;
  std::vector<Offer> offers_;
  std::string skipped_;
};

bool can_be_staged(const Question& question) {
  return static_cast<std::size_t>(question.op) < collective_count &&
         (question.memory == MemoryKind::cuda || question.memory == MemoryKind::cuda_managed);
}

// `otherwise` says what becomes of a call that has no candidate.
std::string list_choices(const Config& config, const Question& question,
                         std::string_view otherwise) {
  const Explanation explanation(config, question);
  const std::string candidates = explanation.candidates();
  return fmt::format(
      "\nCandidates for {} memory, in order. One that declines a call passes it on:\n"
      "{}\nSkipped:\n{}",
      name_of(question.memory),
      candidates.empty() ? fmt::format("  None, so the call is {}.\n", otherwise) : candidates,
      explanation.skipped());
}

}  // namespace

std::string explain(const Config& config, const Question& question) {
  const TeamShape& shape = question.shape;
  std::string text =
      fmt::format("Call: {}, size {}, {} memory\nTeam: {}{}\nFile: {}\n", name_of(question.op),
                  question.size, name_of(question.memory), TeamFilter(shape).text(),
                  shape.most_per_socket > 0 ? fmt::format(" sock={}", shape.most_per_socket) : "",
                  config.files().empty() ? "none" : config.files().back());
  Question on_host = question;
  if (can_be_staged(question)) {
    text += config.get(settings::mixed_memory)
                ? "\nWith UCC_MIXED_MEMORY, the call is staged through pinned host memory.\n"
                : list_choices(config, question, "staged") +
                      "\nA call that none of those takes is staged through pinned host memory.\n";
    on_host.memory = MemoryKind::host;
  }
  return text + list_choices(config, on_host, "refused");
}

}  // namespace stretto::info
