// A model of ConnectX NICs and of their kernel driver, under the unmodified rdma-core libraries.
// It proves results and counts, and its clock only estimates speed. docs/internals/mlx5.md says
// what it assumes.
#pragma once

#include <sys/types.h>

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string>

#include "request.h"

namespace nic_model {

inline constexpr unsigned max_nodes = 128;

// What the NICs of one node can do. The defaults are a ConnectX-7's.
struct Features {
  bool transpose = true;
  bool wait_on_data = true;
  bool atomics = true;
  bool big_endian_atomics = false;  // How a fetch-add reads and writes memory.
  bool port_active = true;
  bool roce = false;
  std::uint32_t device_memory_bytes = 128 * 1024;
};

// What tells one of a node's NICs from the others. Every node has the same ones.
struct Device {
  bool ethernet = false;
  bool active = true;
  unsigned gbps = 400;
  std::uint32_t local_cpus = ~0U;  // A mask, which repeats every 32 CPUs.
};

// Each makes the NIC act as it would if the transport had one bug.
enum class Mutation : std::uint8_t {
  none,
  drop_fence,
  swap_rows_and_columns,
  free_chunk_early,  // A write from device memory completes before it has left.
  ready_early,       // A receive key's UMR completes before it takes effect.
  skip_umr,          // A key that is already set keeps its old layout.
  wait_passes_at_once,
};

// The figures of the model's clock. docs/internals/mlx5.md gives their sources.
struct Timing {
  double bytes_per_ns = 50;       // In each direction, of the link and of PCIe.
  double messages_per_ns = 0.33;  // Also the rate of DMAs.
  double wire_ns = 250;           // From NIC to NIC.
  double bus_ns = 175;            // Across PCIe, one way.
  double post_ns = 40;            // The CPU's time for each WQE.
};

// The model's hardware and injected faults.
struct Options {
  std::uint64_t seed = 1;  // A change restarts the random choices.
  std::array<Features, max_nodes> nodes{};
  unsigned device_count = 1;
  std::array<Device, max_devices> devices{};
  bool isolates_rails = false;  // A NIC reaches only those of its own number.
  // While it is set, the NICs act only in nic_model_tick, and at the times that it gives.
  std::optional<Timing> timing;

  Mutation mutation = Mutation::none;
  bool corrupts_writes = false;  // Each to another QP, unless inline, lands with one bit wrong.
  // Data for these nodes stays in flight, as if it were being sent again. Inline writes pass.
  std::bitset<max_nodes> congested;
  // Each counts down, and what takes it to zero fails. Commands that destroy do not count,
  // and nor do probes, whose number depends on the clock.
  std::uint64_t commands_until_failure = 0;
  std::uint64_t wqes_until_failure = 0;

  void set_all(const Features& features) { nodes.fill(features); }
};

// What one node has executed.
struct Counts {
  std::uint64_t wqes = 0;
  std::uint64_t messages = 0;  // Writes and atomics that left their NIC.
  std::uint64_t transposes = 0;
  std::uint64_t umrs = 0;
  std::uint64_t waits = 0;
  std::uint64_t dc_messages = 0;
  std::uint64_t registrations = 0;
  // Writes that repeat the QP's last inline one. They are in no other count.
  std::uint64_t probes = 0;
  std::uint64_t writes_from_device_memory = 0;
  std::uint64_t dma_bufs = 0;  // Those of the registrations.
};

// The model takes a file that holds this for a dma-buf. It names pages of the registering process.
struct DmaBuf {
  std::uint64_t address;
  std::uint64_t bytes;
};

// What the model has counted and found.
struct Report {
  std::array<Counts, max_nodes> nodes{};
  // These two are by device, over all nodes.
  std::array<std::uint64_t, max_devices> opens{};
  std::array<std::uint64_t, max_devices> messages{};
  double clock_ns = 0;
  std::uint64_t imports = 0;
  std::uint64_t live_objects = 0;
  std::uint64_t live_domains = 0;
  std::uint64_t live_dma_bufs = 0;
  std::uint64_t device_memory_bytes = 0;  // Allocated now, on all NICs.
  std::uint64_t leaked_objects = 0;       // Still alive when their device was closed.
  std::uint64_t stalled_wqes = 0;         // Still unfinished when their QP went away.
  std::uint64_t violations = 0;           // Things that no correct program asks of a NIC.
  std::array<char, 256> first_violation{};
};

// Runs a fabric process, and sets the environment so that this process's later children use it.
// They must have the shim loaded, and this process must not have called libibverbs.
class Model {
 public:
  explicit Model(const Options& options = {});
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  // Whether this machine lets one process read another's memory, which is the model's DMA.
  static bool can_run();

  // Both lie in memory that forked children share. Use them while no work is in flight.
  Options& options() const { return shared_->options; }
  const Report& report() const { return shared_->report; }

  // Ends the fabric, which completes the report.
  void stop();

 private:
  struct Shared {
    Options options;
    Report report;
  };

  Shared* shared_;
  std::string sysfs_;
  pid_t fabric_ = 0;
  int stop_signal_;
};

}  // namespace nic_model
