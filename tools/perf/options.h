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
  unsigned local_ranks = 0;  // What --np gave, or zero.
  unsigned ranks = 1;        // How many there are, whoever starts them.

  std::uint64_t first_count = 128;
  std::uint64_t last_count = 128;
  bool counts_given = false;
  std::uint64_t factor = 2;
  std::string generator;  // The text of --gen.
  std::uint64_t seed = 0;

  // An operation has its own defaults for what the user left open.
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

  // Each is empty unless asked for.
  std::string json_path;
  std::string csv_path;
  std::string tune_path;
  std::vector<std::string> arguments;  // As they were typed.

  ucc_datatype_t datatype_or_float() const { return datatype.value_or(UCC_DT_FLOAT32); }
  bool results_to_stdout() const { return json_path == "-" || csv_path == "-"; }
  bool on_gpu() const { return memory != UCC_MEMORY_TYPE_HOST; }
};

}  // namespace stretto::perf
