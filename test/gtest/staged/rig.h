// Ranks with a device, and the reference's cases moved onto its memory.
#pragma once

#include "algorithms/harness/run_case.h"
#include "staged/device.h"
#include "support/processes.h"

namespace stretto::test {

enum class Post : std::uint8_t { plain, on_stream };

struct Seat {
  Member& member;
  Device& device;
  ucc_ee_h engine;

  ucc_status_t post_on_stream(ucc_coll_req_h request) const;
  void meet() const { test::meet(member.oob()); }
};

bool has_real_gpu();

// Runs `body` on a process for each label of `node_map`. In `settings`, "GPU" stands for the name
// of the device's own transport.
void on_devices(const std::string& node_map, const Settings& settings,
                const std::function<void(const Seat&)>& body);
// Runs `body` as one of those ranks.
void with_device(const ucc_oob_coll_t& oob, const std::string& node_map, const Settings& settings,
                 const std::function<void(const Seat&)>& body);

// The reference fills and checks pinned buffers, and the call is given copies of them.
class DeviceTrial : NonMovable {
 public:
  // A buffer that is not `on_device` is given to the call itself.
  DeviceTrial(const Seat& seat, const Case& test, Rank rank,
              std::array<bool, 2> on_device = {true, true});

  Trial& trial() { return trial_; }

  void start(Post how);
  // After a post on the stream, the results are read before the library gets any progress.
  void finish(Post how);

 private:
  struct Twins {
    Bytes pinned;
    Bytes device = {};
  };

  void move_to_device(void*& buffer, ucc_memory_type_t& memory, bool on_device);
  void fetch_results();

  const Seat& seat_;
  std::vector<Twins> buffers_;
  Trial trial_;
};

// Runs and checks a case, for which init must make a choice that starts with `choice`.
void run_on_device(const Seat& seat, const Case& test, Post how, std::string_view choice = {},
                   std::array<bool, 2> on_device = {true, true});

}  // namespace stretto::test
