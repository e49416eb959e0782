#include "profile/rig.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <atomic>

#include "base/text.h"
#include "support/files.h"

namespace {

std::atomic<time_t> clock_lead = 0;

}  // namespace

// The library calls this in place of libc's.
extern "C" STRETTO_EXPORT int clock_gettime(clockid_t clock, timespec* time) noexcept {
  const auto result = static_cast<int>(syscall(SYS_clock_gettime, clock, time));
  time->tv_sec +=
      clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_COARSE ? clock_lead.load() : 0;
  return result;
}

namespace stretto::test {
namespace {

// Cells are apart by two spaces or more.
std::vector<std::string> cells_of(std::string_view line) {
  std::vector<std::string> cells;
  while (!line.empty()) {
    const std::size_t end = std::min(line.find("  "), line.size());
    cells.emplace_back(line.substr(0, end));
    line = trim(line.substr(end));
  }
  return cells;
}

// The headings, and then the rows.
std::vector<std::vector<std::string>> table_in(const std::string& text) {
  std::vector<std::vector<std::string>> table;
  for (const std::string_view line : split(text, '\n')) {
    if (table.empty() ? line.starts_with("Operation") : cells_of(line).size() == table[0].size()) {
      table.push_back(cells_of(line));
    }
  }
  return table;
}

}  // namespace

std::size_t Printed::tables() const {
  return std::ranges::count_if(split(text, '\n'), [](std::string_view line) {
    return line.starts_with("Stretto profile:");
  });
}

std::size_t Printed::rows() const { return table_in(text).size() - 1; }

std::map<std::string, std::string> Printed::row(const std::string& operation,
                                                const std::string& size) const {
  const auto table = table_in(text);
  std::map<std::string, std::string> row;
  for (const std::vector<std::string>& cells : table) {
    for (std::size_t at = 0; cells[0] == operation && cells[1] == size && at < cells.size(); ++at) {
      row[table[0][at]] = cells[at];
    }
  }
  EXPECT_FALSE(row.empty()) << "no " << operation << " of " << size << " in\n" << text;
  return row;
}

Printed run(const ProfiledJob& job, const std::function<void(Member&)>& body) {
  const TemporaryFile errors;
  const Exits exits =
      on_processes_that_may_die(job.ranks, deadline_seconds(120), [&](const ucc_oob_coll_t& oob) {
        dup2(open(errors.path().c_str(), O_WRONLY | O_APPEND), STDERR_FILENO);
        MemberOptions options{.settings = job.settings, .thread_mode = job.thread_mode};
        if (!job.nodes.empty()) {
          options.settings.emplace_back("NODE_MAP", job.nodes);
          clock_lead = 10'000 * std::stol(std::string(split(job.nodes, ',')[oob.oob_ep]));
        }
        Member member(oob, options);
        body(member);
      });
  EXPECT_EQ(exits.passed, job.ranks - job.ranks_that_die) << errors.text();
  EXPECT_TRUE(job.ranks_that_die > 0 || exits.status == 0) << exits.status << errors.text();
  return {errors.text()};
}

void leave(int status) {
  if (status == EXIT_SUCCESS) {
    report_pass();
  }
  exempt_ucx_leaks();
  std::exit(status);
}

void advance_clock(time_t seconds) { clock_lead += seconds; }

void sum(const Member& member, std::size_t count, ucc_team_h team) {
  std::vector<int> values(count);
  EXPECT_EQ(member.run(sum_in_place(values), team), UCC_OK);
}

void barrier(const Member& member) {
  EXPECT_EQ(member.run(call_of(UCC_COLL_TYPE_BARRIER)), UCC_OK);
}

void run_with_late_rank(const Member& member, unsigned late, const ucc_coll_args_t& args,
                        ucc_team_h team) {
  team = team != nullptr ? team : member.team();
  ucc_coll_req_h request = member.rank() != late ? start(args, team) : nullptr;
  oob_barrier_with_progress(member);
  if (member.rank() == late) {
    usleep(30'000);
    request = start(args, team);
  }
  EXPECT_EQ(member.wait(request), UCC_OK);
  ucc_collective_finalize(request);
}

TraceFolder::TraceFolder() {
  EXPECT_NE(mkdtemp(folder_.data()), nullptr);
  folder_ = std::filesystem::canonical(folder_);
}

std::vector<std::string> TraceFolder::names() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace stretto::test
