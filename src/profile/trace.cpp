#include "profile/trace.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <queue>

#include "profile/clocks.h"

namespace stretto::profile {
namespace {

using Json = nlohmann::json;

std::string as_json(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

// The slices of one thread must nest, so calls that overlap go to different lanes, each a thread.
class Lanes {
 public:
  // The lowest lane that is free for a run. Runs come in the order of their starts.
  std::size_t take(const Run& run) {
    constexpr double rounding = 4e-9;
    for (; !taken_.empty() && taken_.top().first + rounding < run.start; taken_.pop()) {
      free_.push(taken_.top().second);
    }
    if (free_.empty()) {
      free_.push(count_++);
    }
    const std::size_t lane = free_.top();
    free_.pop();
    taken_.emplace(run.end(), lane);
    return lane;
  }
  std::size_t count() const { return count_; }

 private:
  template <class T>
  using LowestFirst = std::priority_queue<T, std::vector<T>, std::greater<>>;

  LowestFirst<std::pair<double, std::size_t>> taken_;
  LowestFirst<std::size_t> free_;
  std::size_t count_ = 0;
};

// Writes the elements of the array of events.
class EventWriter {
 public:
  // Thread ids are unique in the file, and differ from all process ids.
  EventWriter(std::FILE* file, std::size_t ranks) : file_(file), first_thread_(ranks) {}

  // `origin` is the trace's zero on the rank's clock.
  void write_rank(Rank rank, const RankProfile& profile, double origin) {
    const std::string name =
        fmt::format("rank {} ({})", rank, profile.summary.location.host.data());
    write(R"({{"ph":"M","pid":{},"name":"process_name","args":{{"name":{}}}}})", rank,
          as_json(name));
    write(R"({{"ph":"M","pid":{0},"name":"process_sort_index","args":{{"sort_index":{0}}}}})",
          rank);

    std::vector<std::string> fields;
    std::ranges::transform(profile.tallies, std::back_inserter(fields), fields_of);
    std::vector<Run> runs = profile.trace;
    std::ranges::sort(runs, {}, &Run::start);
    Lanes lanes;
    for (const Run& run : runs) {
      const char* unit = profile.tallies[run.tally].counts_tokens ? "tokens" : "bytes";
      write(R"({{"ph":"X","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},{}{}{}{}}}}})", rank,
            first_thread_ + lanes.take(run), (run.start - origin) * 1e6, run.seconds * 1e6,
            fields[run.tally],
            run.size == unlimited ? "" : fmt::format(R"(,"{}":{})", unit, run.size),
            run.ranks == 0 ? "" : fmt::format(R"(,"ranks":{})", run.ranks),
            run.call == 0 ? "" : fmt::format(R"(,"call":"{:016x}")", run.call));
    }
    for (std::size_t lane = 0; lane < lanes.count(); ++lane) {
      write(R"({{"ph":"M","pid":{},"tid":{},"name":"thread_name","args":{{"name":"calls"}}}})",
            rank, first_thread_++);
    }
  }

 private:
  // It leaves "args" open.
  static std::string fields_of(const Tally& tally) {
    return fmt::format(R"("name":{},"cat":"{}","args":{{"algorithm":{},"memory":"{}")",
                       as_json(tally.operation.view()), tally.was_left_to_mpi() ? "mpi" : "stretto",
                       as_json(tally.was_left_to_mpi() ? "left to MPI" : tally.algorithm.view()),
                       name_of(tally.memory));
  }

  template <class... Args>
  void write(fmt::format_string<const Args&...> format, const Args&... args) {
    std::fputs(std::exchange(separator_, ",\n"), file_);
    std::fputs(fmt::format(format, args...).c_str(), file_);
  }

  std::FILE* file_;
  std::size_t first_thread_;
  const char* separator_ = "\n";
};

std::string notes_on(const RankProfiles& profiles, const Clocks& clocks) {
  std::vector<Rank> cut;
  std::uint64_t traced = 0;
  std::uint64_t calls = 0;
  for (Rank rank = 0; rank < profiles.size(); ++rank) {
    if (profiles[rank] && profiles[rank]->trace.size() < profiles[rank]->calls()) {
      cut.push_back(rank);
      traced += profiles[rank]->trace.size();
      calls += profiles[rank]->calls();
    }
  }
  std::string notes;
  if (!cut.empty()) {
    notes += fmt::format("The trace is cut: it has the first {} of the {} calls of {}.\n", traced,
                         calls, describe_ranks(cut));
  }
  if (clocks.uses_system_clock) {
    notes += "Some nodes share no call that synchronises, so their system clocks align them.\n";
  }
  return notes;
}

}  // namespace

std::string write_trace(const RankProfiles& profiles, std::FILE* file) {
  const Clocks clocks = align_clocks(profiles);
  const auto lead_of = [&](const RankProfile& profile) {
    return clocks.lead_of_node.at(profile.summary.location.node);
  };
  // A call that was left to the MPI may be older than the context.
  double origin = HUGE_VAL;
  for (const std::optional<RankProfile>& profile : profiles) {
    for (const Run& run : profile ? std::span(profile->trace) : std::span<const Run>()) {
      origin = std::min(origin, run.start - lead_of(*profile));
    }
  }
  std::string notes = notes_on(profiles, clocks);
  std::fputs(R"({"displayTimeUnit":"ns","traceEvents":[)", file);
  EventWriter events(file, profiles.size());
  for (Rank rank = 0; rank < profiles.size(); ++rank) {
    if (const std::optional<RankProfile>& profile = profiles[rank]) {
      events.write_rank(rank, *profile, origin + lead_of(*profile));
    }
  }
  std::fputs(fmt::format("\n],\"otherData\":{{\"notes\":{}}}}}\n", as_json(notes)).c_str(), file);
  return notes;
}

}  // namespace stretto::profile
