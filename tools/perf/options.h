// The flags that operations share.
#pragma once

#include <ucc/api/ucc.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace stretto::perf {

enum class Mapping : std::uint8_t { none, local, global };

// The parsed values of the shared flags.
struct Options {
  std::string operation = "allreduce";
  unsigned local_ranks = 0;  // The value of --np, or zero.
  unsigned ranks = 1;        // The number of ranks, however they were launched.
  bool under_mpi = false;

  std::uint64_t first_count = 128;
  std::uint64_t last_count = 128;
  bool counts_given = false;
  std::uint64_t factor = 2;
  std::string generator;  // The text of --gen.
  std::uint64_t seed = 0;

  // If the user leaves these unset, each operation applies its own defaults.
  std::optional<std::uint64_t> iterations;
  std::optional<std::uint64_t> warmup;
  std::optional<ucc_datatype_t> datatype;
  ucc_reduction_op_t reduction = UCC_OP_SUM;

  ucc_memory_type_t memory = UCC_MEMORY_TYPE_HOST;
  bool library_memory = false;
  Mapping mapping = Mapping::none;
  std::optional<std::uint64_t> buffers;

  std::uint64_t root = 0;
  std::uint64_t root_shift = 0;
  bool in_place = false;
  bool persistent = false;
  bool triggered = false;
  bool back_to_back = false;  // No barrier between calls. Only the tuner asks for it.

  bool bandwidth = false;
  bool percentiles = false;
  bool check = false;

  // Output paths, each empty unless requested.
  std::string json_path;
  std::string csv_path;
  std::string tune_path;
  bool without_graphs = false;
  std::vector<std::string> arguments;  // The command-line arguments, verbatim.

  ucc_datatype_t datatype_or_float() const { return datatype.value_or(UCC_DT_FLOAT32); }
  bool results_to_stdout() const { return json_path == "-" || csv_path == "-"; }
  bool on_gpu() const { return memory != UCC_MEMORY_TYPE_HOST; }
};

}  // namespace stretto::perf
