// ucc_perftest: times and checks one operation, on ranks that it forks, or that mpirun or
// stretto-report has started.
#include <sys/prctl.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "launch/ring_oob.h"
#include "perf/command_line.h"
#include "perf/mpi_ranks.h"
#include "perf/results_file.h"
#include "perf/tune/tune.h"

namespace stretto::perf {
namespace {

constexpr int run_failed = 1;
constexpr int bad_usage = 2;

Families all_families() {
  Families families;
  families.push_back(make_collective_family());
  families.push_back(make_compare_family());
  families.push_back(make_local_family());
  families.push_back(make_ep_family());
  families.push_back(make_matmul_family());
  families.push_back(make_channel_family());
  return families;
}

void validate(const Command& command) {
  command.family->validate(command.options);
  if (!command.options.tune_path.empty()) {
    validate_tuning(command.options);
  }
}

Results measure(const Command& command, const ucc_oob_coll_t& oob, unsigned local_rank) {
  if (!command.options.tune_path.empty()) {
    return run_tuning(*command.family, command.options, oob, local_rank);
  }
  const Job job(command.options, oob, local_rank);
  command.family->run(job);
  std::fflush(stdout);
  job.oob_barrier();  // A slower rank may still need this one's context.
  return job.results();
}

int run_rank(const Command& command, const ucc_oob_coll_t& oob, unsigned local_rank) {
  try {
    if (oob.oob_ep == 0) {
      check_results_files(command.options);
    }
    const Results results = measure(command, oob, local_rank);
    if (oob.oob_ep == 0) {
      write_results_files(command.options, results);
    }
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "ucc_perftest: rank {}: {}\n", oob.oob_ep, error.what());
    return run_failed;
  }
}

int run_forked(Command& command) {
  command.options.ranks = std::max(command.options.local_ranks, 1U);
  validate(command);
  const int status = launch::run_local_ranks(
      command.options.ranks,
      [&](const ucc_oob_coll_t& oob) { return run_rank(command, oob, oob.oob_ep); },
      {.bind = true});
  if (status > 128) {
    fmt::print(stderr, "ucc_perftest: a rank was ended by signal {}\n", status - 128);
  }
  return status;
}

int refuse(const std::exception& error) {
  fmt::print(stderr, "ucc_perftest: {}\n", error.what());
  return bad_usage;
}

// For a rank that another program has started.
int join_job(Command& command, const ucc_oob_coll_t& oob, unsigned local_rank) {
  command.options.ranks = oob.n_oob_eps;
  try {
    validate(command);
  } catch (const std::exception& error) {
    return refuse(error);
  }
  return run_rank(command, oob, local_rank);
}

int run_in_ring(Command& command, const char* description) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  launch::RingOob ring(description);
  return join_job(command, ring.oob(), ring.local_rank());
}

int run_under_mpi(Command& command) {
  require(command.options.local_ranks == 0, "--np starts ranks itself: leave it out under mpirun");
  command.options.under_mpi = true;
  run_mpi_rank([&](const ucc_oob_coll_t& oob, unsigned local_rank) {
    return join_job(command, oob, local_rank);
  });
  return 0;
}

}  // namespace
}  // namespace stretto::perf

int main(int argc, char** argv) {
  using namespace stretto::perf;
  try {
    const Families families = all_families();
    auto command = parse_command_line(argc, argv, families);
    if (!command) {
      return 0;
    }
    if (const char* ring = std::getenv("STRETTO_RING")) {
      return run_in_ring(*command, ring);
    }
    return started_by_mpi(command->options.local_ranks != 0) ? run_under_mpi(*command)
                                                             : run_forked(*command);
  } catch (const std::exception& error) {
    return refuse(error);
  }
}
