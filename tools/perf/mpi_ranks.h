// Ranks that mpirun has started. This is a module of its own, so that ucc_perftest also starts
// where that MPI is missing, and so that our libucc is loaded before one that libmpi would bring.
#pragma once

#include <ucc/api/ucc.h>

#include <functional>

#include "base/types.h"
#include "perf/reference/peer.h"

namespace stretto::perf {

// The body of one rank. It returns the process's exit status.
using RankMain = std::function<int(const ucc_oob_coll_t& oob, unsigned local_rank)>;

bool started_by_mpi(bool forks_ranks);

// Runs `rank_main` over MPI_COMM_WORLD, and aborts the whole job if it fails. This must come before
// any component loads, since an MPI may bring its own UCX and rdma-core.
void run_mpi_rank(const RankMain& rank_main);

}  // namespace stretto::perf

// What the module exports.
extern "C" STRETTO_EXPORT void stretto_run_mpi_rank(const stretto::perf::RankMain& rank_main);
extern "C" STRETTO_EXPORT stretto::perf::Peer* stretto_new_mpi_peer();
