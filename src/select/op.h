#pragma once

#include <array>
#include <string_view>

#include "base/types.h"

namespace stretto {

// Everything that the selector routes. A collective's value is its bit in ucc_coll_type_t.
enum class Op : std::uint8_t {
  allgather,
  allgatherv,
  allreduce,
  alltoall,
  alltoallv,
  barrier,
  bcast,
  fanin,
  fanout,
  gather,
  gatherv,
  reduce,
  reduce_scatter,
  reduce_scatterv,
  scatter,
  scatterv,
  count,  // Expert parallelism from here on.
  plan,
  dispatch,
  combine,
};

inline constexpr auto op_names = std::to_array<std::string_view>(
    {"allgather", "allgatherv", "allreduce",      "alltoall",        "alltoallv",
     "barrier",   "bcast",      "fanin",          "fanout",          "gather",
     "gatherv",   "reduce",     "reduce_scatter", "reduce_scatterv", "scatter",
     "scatterv",  "count",      "plan",           "dispatch",        "combine"});
inline constexpr std::size_t op_count = op_names.size();
inline constexpr std::size_t collective_count = 16;

constexpr std::string_view name_of(Op op) { return op_names[static_cast<std::size_t>(op)]; }

// A local operation involves no other rank, and takes no sequence number.
constexpr bool is_local(Op op) { return op == Op::count; }

}  // namespace stretto
