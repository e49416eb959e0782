// Ranks with a device, and the reference's cases moved onto its memory.
#pragma once

#include "algorithms/harness/run_case.h"
#include "staged/device.h"
#include "support/processes.h"

namespace stretto::test {

enum class Post : std::uint8_t { plain, on_stream };

// One rank of a test, with its device and its execution engine.
struct DeviceRank {
  Member& member;
  Device& device;
  ucc_ee_h engine;

  ucc_status_t post_on_stream(ucc_coll_req_h request) const;
  void oob_barrier() const { test::oob_barrier(member.oob()); }
};

bool has_real_gpu();

// Runs `body` on a process for each label of `node_map`. In `settings`, "GPU" stands for the name
// of the device's own transport.
void on_devices(const std::string& node_map, const Settings& settings,
                const std::function<void(const DeviceRank&)>& body);
// Runs `body` as one of those ranks.
void with_device(const ucc_oob_coll_t& oob, const std::string& node_map, const Settings& settings,
                 const std::function<void(const DeviceRank&)>& body);

// A checked call on device memory. The reference fills and checks pinned buffers, and the call is
// given copies of them.
class CheckedDeviceCall : NonMovable {
 public:
  // A buffer that is not `on_device` is given to the call itself.
  CheckedDeviceCall(const DeviceRank& self, const Case& test, Rank rank,
                    std::array<bool, 2> on_device = {true, true});

  CheckedCall& checked_call() { return checked_call_; }

  void start(Post how);
  // After a post on the stream, the results are read before the library gets any progress.
  void finish(Post how);

 private:
  struct BufferPair {
    Bytes pinned;
    Bytes device = {};
  };

  void move_to_device(void*& buffer, ucc_memory_type_t& memory, bool on_device);
  void fetch_results();

  const DeviceRank& self_;
  std::vector<BufferPair> buffers_;
  CheckedCall checked_call_;
};

// Runs and checks a case, for which init must make a choice that starts with `choice`.
void run_on_device(const DeviceRank& self, const Case& test, Post how, std::string_view choice = {},
                   std::array<bool, 2> on_device = {true, true});

}  // namespace stretto::test
