#include "profile/table.h"

#include <fmt/format.h>

#include <map>
#include <set>
#include <tuple>

#include "profile/late_ranks.h"

namespace stretto::profile {
namespace {

// The calls of one operation, memory kind and size class, on all ranks.
struct Row {
  Tally sum;
  std::uint64_t left_to_mpi = 0;
  std::map<std::string_view, std::uint64_t> calls_of_algorithm;
  std::vector<Comparison> comparisons;
};

std::vector<Row> rows_of(const RankProfiles& profiles) {
  std::map<std::tuple<std::string_view, MemoryKind, unsigned>, Row> rows;
  const auto row_of = [&](const Tally& tally) -> Row& {
    return rows[{tally.operation.view(), tally.memory, size_class(tally.most_size)}];
  };
  for (const std::optional<RankProfile>& profile : profiles) {
    for (const Tally& tally : profile ? std::span(profile->tallies) : std::span<const Tally>()) {
      Row& row = row_of(tally);
      row.sum = {.operation = tally.operation,
                 .memory = tally.memory,
                 .counts_tokens = tally.counts_tokens,
                 .least_size = std::min(row.sum.least_size, tally.least_size),
                 .most_size = std::max(row.sum.most_size, tally.most_size),
                 .calls = row.sum.calls + tally.calls,
                 .seconds = row.sum.seconds + tally.seconds};
      (tally.was_left_to_mpi() ? row.left_to_mpi
                               : row.calls_of_algorithm[tally.algorithm.view()]) += tally.calls;
    }
  }
  for (const Comparison& comparison : compare_arrivals(profiles)) {
    row_of(*comparison.tally).comparisons.push_back(comparison);
  }
  std::vector<Row> sorted;
  sorted.reserve(rows.size());
  for (auto& [key, row] : rows) {
    sorted.push_back(std::move(row));
  }
  std::ranges::sort(sorted, std::greater(), [](const Row& row) { return row.sum.seconds; });
  return sorted;
}

std::string describe_time(double seconds) {
  const auto [factor, unit] = seconds >= 1      ? std::pair(1.0, "s")
                              : seconds >= 1e-3 ? std::pair(1e3, "ms")
                                                : std::pair(1e6, "us");
  const double value = seconds * factor;
  return fmt::format("{:.{}f} {}", value, value < 10 ? 2 : value < 100 ? 1 : 0, unit);
}

// Only none is 0%, and only all is 100%.
std::string describe_share(double part, double whole) {
  const double percent = whole > 0 ? 100 * part / whole : 0;
  return percent > 0 && percent < 1     ? "<1%"
         : percent > 99 && part < whole ? ">99%"
                                        : fmt::format("{:.0f}%", percent);
}

std::string describe_size(std::uint64_t size) {
  std::size_t power = 0;
  constexpr std::array suffixes{"", "K", "M", "G"};
  for (; size != 0 && size % kib == 0 && power + 1 < suffixes.size(); size /= kib) {
    ++power;
  }
  return fmt::format("{}{}", size, suffixes[power]);
}

std::string describe_sizes(const Tally& sum) {
  if (sum.most_size == unlimited) {
    return "-";
  }
  return describe_size(sum.least_size) +
         (sum.most_size > sum.least_size ? "-" + describe_size(sum.most_size) : "") +
         (sum.counts_tokens ? " tokens" : "");
}

std::string describe_algorithms(const Row& row) {
  std::vector<std::pair<std::string_view, std::uint64_t>> used(row.calls_of_algorithm.begin(),
                                                               row.calls_of_algorithm.end());
  std::ranges::sort(used, std::greater(), [](const auto& one) { return one.second; });
  std::string text;
  for (const auto& [name, calls] : used) {
    text += fmt::format("{}{}", text.empty() ? "" : ", ", name);
    text += used.size() > 1 ? fmt::format(" ({})", describe_share(calls, row.sum.calls)) : "";
  }
  return text.empty() ? "-" : text;
}

// One column of the table, with its heading as the first cell.
struct Column {
  std::vector<std::string> cells;
  bool is_text;
};

std::vector<Column> columns_of(const std::vector<Row>& rows) {
  std::vector<Column> columns;
  const auto add = [&](const char* heading, bool is_text, const auto& cell_of) {
    Column& column = columns.emplace_back(Column{{heading}, is_text});
    std::ranges::transform(rows, std::back_inserter(column.cells), cell_of);
  };
  add("Operation", true, [](const Row& row) {
    return std::string(row.sum.operation.view()) +
           (row.sum.memory == MemoryKind::host ? ""
                                               : fmt::format(" ({})", name_of(row.sum.memory)));
  });
  add("Size", false, [](const Row& row) { return describe_sizes(row.sum); });
  add("Calls", false, [](const Row& row) { return std::to_string(row.sum.calls); });
  add("Total", false, [](const Row& row) { return describe_time(row.sum.seconds); });
  add("Mean", false, [](const Row& row) { return describe_time(row.sum.seconds / row.sum.calls); });
  if (std::ranges::any_of(rows, [](const Row& row) { return row.left_to_mpi > 0; })) {
    add("Left to MPI", false,
        [](const Row& row) { return describe_share(row.left_to_mpi, row.sum.calls); });
  }
  add("Algorithm", true, describe_algorithms);
  add("Waited for", true, [](const Row& row) {
    const std::optional<LateRank> late = rank_that_stands_out(row.comparisons);
    return late ? fmt::format("rank {} ({})", late->rank, describe_share(late->share, 1)) : "-";
  });
  return columns;
}

std::string lay_out(const std::vector<Column>& columns) {
  std::vector<std::string> lines(columns[0].cells.size());
  for (const auto& [cells, is_text] : columns) {
    const std::size_t width = std::ranges::max(cells, {}, &std::string::size).size();
    for (std::size_t line = 0; line < lines.size(); ++line) {
      lines[line] += is_text ? fmt::format("{:<{}}  ", cells[line], width)
                             : fmt::format("{:>{}}  ", cells[line], width);
    }
  }
  std::string text;
  for (const std::string& line : lines) {
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

std::string head_of(const RankProfiles& profiles) {
  std::vector<Rank> lacking;
  std::set<std::uint64_t> nodes;
  std::vector<double> shares;
  double longest = 0;
  double all_seconds = 0;
  double busy_seconds = 0;
  for (Rank rank = 0; rank < profiles.size(); ++rank) {
    if (!profiles[rank]) {
      lacking.push_back(rank);
      continue;
    }
    const Summary& summary = profiles[rank]->summary;
    const double seconds = summary.end - summary.start;
    nodes.insert(summary.location.node);
    shares.push_back(summary.busy_seconds / seconds);
    longest = std::max(longest, seconds);
    all_seconds += seconds;
    busy_seconds += summary.busy_seconds;
  }
  const auto counted = [](std::size_t count, const char* noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
  };
  std::string text = fmt::format(
      "Stretto profile: {} on {}, {}, {} of it in the calls below ({} to {} by rank)\n",
      counted(shares.size(), "rank"), counted(nodes.size(), "node"), describe_time(longest),
      describe_share(busy_seconds, all_seconds), describe_share(std::ranges::min(shares), 1),
      describe_share(std::ranges::max(shares), 1));
  if (!lacking.empty()) {
    text += fmt::format(
        "It lacks {} of {}, which had gone or did not end within UCC_PROFILE_TIMEOUT.\n",
        describe_ranks(lacking), profiles.size());
  }
  return text;
}

}  // namespace

std::string table_of(const RankProfiles& profiles) {
  const std::vector<Row> rows = rows_of(profiles);
  if (rows.empty()) {
    return head_of(profiles) + "No call reached Stretto.\n";
  }
  std::string text =
      head_of(profiles) + lay_out(columns_of(rows)) + "Calls and Total are sums over the ranks.\n";
  if (std::ranges::any_of(rows,
                          [](const Row& row) { return row.sum.memory != MemoryKind::host; })) {
    text +=
        "A GPU call's time is the host's, from its post until its end was seen. Graph replays are "
        "not counted.\n";
  }
  return text;
}

}  // namespace stretto::profile
