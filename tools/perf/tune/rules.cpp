#include "perf/tune/rules.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "config/team_filter.h"

namespace stretto::perf {
namespace {

Score highest_score(const TransportScores& tl, Op op, MemoryKind memory) {
  Score highest = tl.score;
  for (const auto* rules : {&tl.default_rules, &tl.user_rules}) {
    for (const TuneRule& rule : *rules) {
      if ((rule.ops >> static_cast<unsigned>(op) & 1) != 0 && (rule.memory & only(memory)) != 0) {
        highest = std::max(highest, rule.score.value_or(0));
      }
    }
  }
  return highest;
}

std::string score_field(const Win& win, std::span<const TransportScores* const> tls,
                        MemoryKind memory) {
  std::uint64_t needed = 0;
  for (const TransportScores* other : tls) {
    if (other != win.tl) {
      needed =
          std::max(needed, std::uint64_t{1} + highest_score(*other, win.algorithm->op, memory));
    }
  }
  return needed <= win.tl->score ? "" : fmt::format(":{}", needed);
}

std::string sizes_field(const Interval& sizes) {
  if (sizes.last != unlimited) {
    return fmt::format(":{}-{}", size_text(sizes.first), size_text(sizes.last + 1));
  }
  return sizes.first == 0 ? "" : fmt::format(":{}-inf", size_text(sizes.first));
}

}  // namespace

std::string size_text(std::uint64_t bytes) {
  constexpr auto units = std::to_array<std::string_view>({"", "k", "M", "G"});
  std::size_t unit = 0;
  for (; bytes != 0 && bytes % kib == 0 && unit + 1 < units.size(); ++unit) {
    bytes /= kib;
  }
  return fmt::format("{}{}", bytes, units[unit]);
}

std::string section_for(std::span<const Win> wins, std::span<const TransportScores* const> tls,
                        MemoryKind memory, const TeamShape& shape) {
  std::string text = fmt::format("[{}]\n", TeamFilter(shape).text());
  for (auto next = wins.begin(); next != wins.end();) {
    Win run = *next;
    for (++next; next != wins.end() && next->tl == run.tl && next->algorithm == run.algorithm &&
                 next->sizes.first == run.sizes.last + 1;
         ++next) {
      run.sizes.last = next->sizes.last;
      run.speedup = std::min(run.speedup, next->speedup);
    }
    text += fmt::format("UCC_TL_{}_TUNE={}:{}{}:@{}{}  # at least {:.2f} times as fast\n",
                        upper(run.tl->transport), name_of(run.algorithm->op), name_of(memory),
                        sizes_field(run.sizes), run.algorithm->name, score_field(run, tls, memory),
                        run.speedup);
  }
  return text;
}

}  // namespace stretto::perf
