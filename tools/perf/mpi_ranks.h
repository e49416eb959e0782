// Ranks that mpirun has started. This is a module of its own, so that ucc_perftest also starts
// where that MPI is missing, and so that our libucc is loaded before one that libmpi would bring.
#pragma once

#include <ucc/api/ucc.h>

#include <functional>

#include "base/types.h"

namespace stretto::perf {

// The body of one rank. It returns the process's exit status.
using RankMain = std::function<int(const ucc_oob_coll_t& oob, unsigned local_rank)>;

}  // namespace stretto::perf

// Runs `rank_main` over MPI_COMM_WORLD, and aborts the whole job if it fails.
extern "C" STRETTO_EXPORT void stretto_run_mpi_rank(const stretto::perf::RankMain& rank_main);
