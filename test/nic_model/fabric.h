// Everything that the kernels and NICs of all model nodes hold.
#pragma once

#include <deque>
#include <map>
#include <string_view>
#include <utility>

#include "model.h"
#include "request.h"
#include "wqe.h"

namespace nic_model {

inline constexpr std::size_t page_bytes = 4096;
inline constexpr unsigned key_nesting_limit = 4;
inline constexpr unsigned log_most_key_entries = 16;
inline constexpr unsigned most_atomics = 16;  // In flight on one QP, reads included.
// As on a real RoCE port, each address appears once for each version of the protocol.
inline constexpr unsigned gid_table_size = 4;
inline constexpr unsigned routable_gid_index = 3;

// One NIC of one node.
struct Nic {
  auto operator<=>(const Nic&) const = default;

  unsigned node = 0;
  unsigned device = 0;
};

// One opening of a device, which several processes may share.
struct Context {
  Nic nic;
  int file = -1;
  std::uint8_t* mapping = nullptr;  // The whole file: doorbell pages and device memory.
  double cpu_busy_until = 0;
};

// The base of every verbs object. All kinds draw their handles from one sequence. A handle is also
// the object's number on the wire, such as a QP number, or a key's without its low byte.
struct Object {
  Context* context = nullptr;
  std::uint32_t domain = 0;
};

struct DoorbellPage : Object {
  unsigned page = 0;
};

struct DeviceMemory : Object {
  unsigned window = 0;
  std::span<std::uint8_t> bytes;
};

// A memory key: over host memory, over device memory, or indirect over other keys.
struct Key : Object {
  enum class Kind : std::uint8_t { host, device, indirect };

  struct Entry {
    Extent first;  // What the first round takes from the key beneath.
    std::uint64_t stride = 0;
  };

  Kind kind = Kind::host;
  std::uint8_t tag = 0;
  bool free = false;
  unsigned access = 0;  // IB_UVERBS_ACCESS_*
  std::uint64_t start = 0;
  std::uint64_t length = 0;

  // Where `start` lies, for a key that is not indirect. Device memory is the fabric's own.
  Process owner;
  std::uint64_t address = 0;
  std::uint32_t device_memory = 0;
  bool is_dma_buf = false;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> unmapped;

  std::size_t max_segments = 0;
  std::vector<Entry> entries;
};

// An array of entries and the record of its index, in the memory of the process that made it.
struct Ring {
  Process owner;
  std::uint64_t address = 0;
  std::uint64_t record = 0;
  std::uint32_t size = 0;
};

struct CompletionQueue : Object {
  Ring ring;
  std::uint32_t produced = 0;
  bool overrun = false;
};

// A WQE between its doorbell and its retirement.
struct Work {
  enum class Phase : std::uint8_t { fetched, started, half_written, finished };

  Data bytes;
  std::uint32_t position = 0;
  Wqe wqe;
  Phase phase = Phase::fetched;
  bool reported = false;
  bool reports_early = false;
  double not_before = 0;  // For its start or its effect, whichever is next.
  double reports_at = 0;
  std::optional<Syndrome> error;
  Data payload;
  Extent rest;  // The part of a half-done write that remains.
};

// A QP, with the WQEs that have been fetched from its ring.
struct QueuePair : Object {
  enum class Kind : std::uint8_t { rc, dc_initiator, dc_target };
  enum class State : std::uint8_t { reset, init, ready_to_receive, ready_to_send, error = 6 };

  std::uint32_t number = 0;
  Kind kind = Kind::rc;
  State state = State::reset;
  Ring ring;
  std::uint32_t user_index = 0;
  std::uint32_t completions = 0;
  std::uint32_t receive_queue = 0;
  bool scatters = false;  // Short responses may come in the CQE, for libmlx5 to copy.

  unsigned access = 0;
  std::uint64_t access_key = 0;
  Path path;
  std::uint32_t peer = 0;
  std::uint32_t send_psn = 0;
  std::uint32_t receive_psn = 0;
  unsigned atomics_out = 0;
  unsigned atomics_in = 0;

  std::uint32_t fetched = 0;  // In ring blocks.
  std::deque<Work> works;
  std::map<std::pair<std::uint32_t, std::uint64_t>, Write> last_inline;  // By key and address.
};

// When each part of a NIC is busy, by the model's clock.
struct BusyTimes {
  using Intervals = std::map<double, double>;  // From start to end.

  Intervals reading;  // From host memory.
  Intervals sending;
  Intervals writing;  // What arrives, and what is transposed into host memory.
};

void record_violation(Report& report, std::string_view what);

// The state of all model NICs and their drivers. One process holds it.
struct Fabric {
  Fabric(Options& options, Report& report) : options(options), report(report) {}

  Features features(Nic nic) const;
  Features features(const Object& object) const { return features(object.context->nic); }
  Counts& counts(const Object& object) const { return report.nodes[object.context->nic.node]; }

  // The address of a NIC's port, and the NIC that an address leads to.
  static std::uint16_t lid_of(Nic nic) { return (1 + nic.device) << 8 | nic.node; }
  static std::uint64_t mac_of(Nic nic) { return 0x020000000000 + lid_of(nic); }
  static std::array<std::uint8_t, 16> gid_of(Nic nic);
  std::optional<Nic> nic_at(const Path& path, Nic from) const;

  void open(Process caller, const Request& request);
  // Destroys what belongs to contexts that no process holds open any more.
  void reap();
  void count_objects();
  std::uint64_t random(std::uint64_t bound);

  Options& options;
  Report& report;
  std::uint64_t seed = 0;
  std::uint64_t random_state = 0;
  std::uint32_t next_handle = 0x100;
  std::map<pid_t, unsigned> own_nodes;
  std::map<Nic, BusyTimes> busy_times;
  std::map<std::uint64_t, Context> contexts;  // By inode.
  std::map<std::uint32_t, Object> domains;
  std::map<std::uint32_t, Object> receive_queues;
  std::map<std::uint32_t, Object> address_handles;
  std::map<std::uint32_t, DoorbellPage> doorbell_pages;
  std::map<std::uint32_t, DeviceMemory> device_memories;
  std::map<std::uint32_t, Key> keys;
  std::map<std::uint32_t, CompletionQueue> completion_queues;
  std::map<std::uint32_t, QueuePair> queue_pairs;
};

// Answers the shims and runs the NICs until `stop_signal` is readable.
void serve(Fabric& fabric, int listener, int stop_signal);

}  // namespace nic_model
