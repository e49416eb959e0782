// Work queue entries, decoded from the bytes in a send ring.
#pragma once

#include <fmt/format.h>

#include <array>
#include <optional>
#include <string>
#include <variant>

#include "process.h"

namespace nic_model {

inline constexpr std::size_t segment_bytes = 16;
inline constexpr std::size_t ring_block_bytes = 64;

inline constexpr unsigned max_transposed_element = 128;
inline constexpr unsigned max_transposed_side = 64;
inline constexpr unsigned transpose_unit_bytes = 8192;

enum class Syndrome : std::uint8_t {
  local_length = 0x01,
  local_operation = 0x02,
  local_protection = 0x04,
  flushed = 0x05,
  bind = 0x06,
  invalid_request = 0x12,
  remote_access = 0x13,
  retries_exceeded = 0x15,
};

// Ends a WQE with an error completion. With a reason, it is the program's fault and is reported.
struct WqeError {
  Syndrome syndrome;
  std::string reason = {};
};

template <class... Args>
void demand(bool condition, Syndrome syndrome, fmt::format_string<const Args&...> format,
            const Args&... args) {
  if (!condition) {
    throw WqeError{syndrome, fmt::format(format, args...)};
  }
}

// A range in a key's address space.
struct Extent {
  std::uint32_t key = 0;
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;

  bool operator==(const Extent&) const = default;
};

// Names a node: by LID on InfiniBand, and by GID on RoCE.
struct Path {
  std::uint16_t lid = 0;
  std::optional<std::array<std::uint8_t, 16>> gid;
};

struct DcAddress {
  Path path;
  std::uint64_t mac = 0;
  std::uint32_t target = 0;
  std::uint64_t access_key = 0;
};

struct Write {
  Extent to;
  std::vector<Extent> from;
  std::optional<Data> inline_data;

  bool operator==(const Write&) const = default;
};

struct Read {
  Extent from;
  std::vector<Extent> to;
};

struct Atomic {
  Extent counter;
  Extent result;
  std::uint64_t operand = 0;
  std::optional<std::uint64_t> compare = {};  // Set for a swap, and absent for an addition.
};

struct Umr {
  std::uint32_t key = 0;
  std::uint64_t mask = 0;
  Data context;
  std::size_t table_segments = 0;
  std::variant<Data, Extent> table;
};

struct Transpose {
  unsigned element = 0;
  unsigned rows = 0;
  unsigned columns = 0;
  Extent from;
  Extent to;
};

struct Wait {
  Extent word;
  std::array<std::uint8_t, 8> value{};
  std::array<std::uint8_t, 8> mask{};
};

// A decoded work queue entry.
struct Wqe {
  bool signalled = false;
  bool fenced = false;            // It waits for earlier transposes and UMRs.
  bool awaits_responses = false;  // It waits for earlier reads and atomics.
  std::optional<DcAddress> dc_address;
  std::variant<Write, Read, Atomic, Umr, Transpose, Wait> work;
};

// The length that a WQE's control segment declares.
inline std::size_t wqe_bytes(DataView control) { return (control[7] & 0x3f) * segment_bytes; }

// Throws a WqeError unless `bytes` are well formed, for this place in this QP's ring.
Wqe decode(DataView bytes, std::uint32_t qp_number, std::uint16_t ring_index, bool dc);

}  // namespace nic_model
