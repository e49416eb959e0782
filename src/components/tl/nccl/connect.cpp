#include "components/tl/nccl/connect.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "base/clock.h"
#include "base/hash.h"
#include "component/context.h"
#include "component/service.h"
#include "config/core_settings.h"
#include "memory/copy.h"

namespace stretto::nccl {
namespace {

// From best to worst, so that the maximum is the state of all members.
enum class Progress : std::uint8_t { ready, connecting, failed };

// One attempt at a communicator.
class Attempt : NonMovable {
 public:
  Attempt(Team& team, const Members& members, Device* device, const Logger& log)
      : team_(team), members_(members), device_(device), log_(log) {}
  ~Attempt() {
    if (made_) {
      const gpu::PrimaryContext::Entered entered(device_->context());
      made_->abandon();
      made_.reset();
    }
  }

  Steps run(std::unique_ptr<CheckedCommunicator>& result) {
    bool have_own_gpus = false;
    co_await compare_gpus(have_own_gpus);
    if (!have_own_gpus) {
      log_.info("not used by {} ranks: some share a GPU, or cannot use theirs", group_.size);
      co_return;
    }
    UniqueId id{};
    co_await share_id(id);
    begin(id);
    // Ranks vote again and again, since one that fails leaves the others waiting inside NCCL.
    constexpr double seconds_between_votes = 0.005;
    Progress progress = Progress::connecting;
    while (progress == Progress::connecting) {
      const double next_vote = now() + seconds_between_votes;
      co_await Until([next_vote] { return now() >= next_vote; });
      progress = own_progress();
      Channel channel = next_channel();
      co_await agree(channel, progress,
                     [](Progress& mine, Progress theirs) { mine = std::max(mine, theirs); });
    }
    if (progress == Progress::ready) {
      result = std::move(made_);
    } else if (error_) {
      log_.warn("not used by {} ranks, which take the next best path: {}", group_.size,
                error_->what());
    }
  }

 private:
  Channel next_channel() {
    const std::uint64_t key = hash_of(team_.key(), "nccl", members_.sender.value_or(group_.size));
    return {team_.wire(), team_, group_, {key, rounds_++}};
  }

  Steps compare_gpus(bool& all_differ) {
    const std::uint64_t own = device_ != nullptr ? hash_of(host_id(), device_->uuid()) : 0;
    Channel channel = next_channel();
    const std::span<std::uint64_t> all = channel.scratch_array<std::uint64_t>(group_.size);
    co_await share(channel, bytes_of(own), std::as_writable_bytes(all));
    std::ranges::sort(all);
    all_differ = all[0] != 0 && std::ranges::adjacent_find(all) == all.end();
  }

  // The id stays zero if the first member cannot make one.
  Steps share_id(UniqueId& id) {
    if (group_.rank == 0) {
      if (const Result result = library().get_unique_id(&id); result != Result::success) {
        error_ = error_of(result, "starting NCCL");
        id = {};
      }
    }
    Channel channel = next_channel();
    co_await agree(channel, id, [](UniqueId& mine, const UniqueId& theirs) {
      mine.bytes = std::max(mine.bytes, theirs.bytes);
    });
  }

  void begin(const UniqueId& id) {
    // Half, so that the calls that wait for this still have time to be staged.
    deadline_ = now() + team_.context().config().get(settings::setup_timeout) / 2;
    if (id.bytes == UniqueId{}.bytes) {
      return;
    }
    try {
      const gpu::PrimaryContext::Entered entered(device_->context());
      made_ = std::make_unique<CheckedCommunicator>(team_, members_, id, *device_, log_);
    } catch (const Error& error) {
      error_ = error;
    }
  }

  Progress own_progress() {
    if (!made_) {
      return Progress::failed;
    }
    const gpu::PrimaryContext::Entered entered(device_->context());
    const bool is_set_up = made_->is_set_up();
    error_ = made_->error();
    if (!error_ && !is_set_up && now() > deadline_) {
      error_.emplace(UCC_ERR_TIMED_OUT,
                     "NCCL has not connected within half of UCC_SETUP_TIMEOUT. NCCL_DEBUG=INFO "
                     "shows the interfaces that it tries");
    }
    return error_ ? Progress::failed : is_set_up ? Progress::ready : Progress::connecting;
  }

  Team& team_;
  const Members members_;
  const Group& group_ = members_.group;
  Device* device_;
  const Logger& log_;
  std::uint32_t rounds_ = 0;
  double deadline_ = 0;
  std::optional<Error> error_;
  std::unique_ptr<CheckedCommunicator> made_;
};

}  // namespace

std::uint64_t host_id() {
  if (const char* given = std::getenv("NCCL_HOSTID")) {
    return hash_of(std::string_view(given));
  }
  std::string name;
  std::string boot;
  std::ifstream("/proc/sys/kernel/hostname") >> name;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return hash_of(std::string_view(name), std::string_view(boot));
}

std::uint64_t host_id_of(const Peer& peer) {
  std::uint64_t host = 0;
  copy(bytes_of(host), peer.address(transport_name).value());
  return host;
}

Steps connect(Team& team, Members members, Device* device, const Logger& log,
              std::unique_ptr<CheckedCommunicator>& result) {
  Attempt attempt(team, members, device, log);
  co_await attempt.run(result);
}

}  // namespace stretto::nccl
