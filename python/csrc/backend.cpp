#include "csrc/backend.h"

#include <numeric>

#include "csrc/collectives.h"
#include "csrc/context.h"
#include "csrc/progress_thread.h"
#include "gpu/memory.h"

namespace stretto::python {

Backend::Backend(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                 std::chrono::milliseconds timeout, std::vector<std::uint64_t> global_ranks,
                 BackendNames names, const std::string& team_name)
    : c10d::Backend(rank, size),
      store_(std::move(store)),
      options_(c10::make_intrusive<OwnOptions>(timeout)),
      launcher_(std::move(names)),
      team_(std::make_shared<Team>(store_, team_name, rank, size, timeout, global_ranks)) {
  options_->global_ranks_in_group = std::move(global_ranks);
  init();
}

std::shared_ptr<Team> Backend::team() const {
  context();  // It refuses a forked child.
  const std::lock_guard lock(mutex_);
  TORCH_CHECK_WITH(DistBackendError, team_ != nullptr, "the process group has been destroyed");
  return team_;
}

c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  return subgroup(store, ranks, options->timeout, "group");
}

c10::intrusive_ptr<c10d::Backend> Backend::shrink(const std::vector<std::int64_t>& excluded,
                                                  int flags,
                                                  const c10::intrusive_ptr<Options>& options) {
  constexpr int shrink_abort = 1;  // torch's SHRINK_ABORT.
  std::vector<int> ranks(size_);
  std::iota(ranks.begin(), ranks.end(), 0);
  for (const std::int64_t rank : excluded) {
    TORCH_CHECK_VALUE(rank != rank_ && std::erase(ranks, rank) == 1, "rank ", rank_,
                      " of a group of ", size_, " cannot leave out rank ", rank);
  }
  // torch destroys this group next, which must not raise the failure that it is being shrunk for.
  team()->note_raised();
  if ((flags & shrink_abort) != 0) {
    abort();
  }
  return subgroup(store_, ranks, (options ? options : options_)->timeout,
                  c10::str("without ", c10::Join(",", excluded)));
}

c10::intrusive_ptr<Backend> Backend::subgroup(const c10::intrusive_ptr<c10d::Store>& store,
                                              const std::vector<int>& ranks,
                                              std::chrono::milliseconds timeout,
                                              const std::string& team_name) {
  const std::vector<std::uint64_t>& ours = options_->global_ranks_in_group;
  std::vector<std::uint64_t> global_ranks;
  for (const int rank : ranks) {
    TORCH_CHECK_VALUE(rank >= 0 && rank < size_, "a group of ", size_, " has no rank ", rank);
    global_ranks.push_back(ours.empty() ? rank : ours[rank]);
  }
  const auto place = std::find(ranks.begin(), ranks.end(), rank_);
  if (place == ranks.end()) {
    return nullptr;
  }
  auto made = c10::make_intrusive<Backend>(store, place - ranks.begin(), ranks.size(), timeout,
                                           std::move(global_ranks), launcher_.names(), team_name);
  if (bound_device_id_) {
    made->eagerConnectSingleDevice(*bound_device_id_);
  }
  return made;
}

void Backend::eagerConnectSingleDevice(at::Device device) {
  if (device.is_cuda() && serves_gpu()) {
    CallBuilder builder(rank_, size_);
    add_allreduce(builder, at::zeros({1}, device), c10d::ReduceOp::SUM);
    launch(builder, {c10d::OpType::ALLREDUCE, false, c10d::kUnsetTimeout}, nullptr);
  }
}

// The index of the CPU is -1.
bool Backend::supportsTensorAlloc(c10::DeviceIndex device) {
  return device >= 0 && has_gpu_pools();
}

at::Tensor Backend::allocateTensor(long size, at::TensorOptions options) {
  TORCH_CHECK_VALUE(options.device().is_cuda() && options.device().has_index(),
                    "a backend allocates on a CUDA device with an index, not on ", options.device(),
                    ". stretto.empty serves the CPU too");
  return empty_in_pool(size, options);
}

std::shared_ptr<c10::Allocator> Backend::getMemAllocator() { return peer_visible_allocator(); }

std::shared_ptr<Team> Backend::new_team() {
  auto made = std::make_shared<Team>(store_, "experts", rank_, size_, options_->timeout,
                                     options_->global_ranks_in_group, team().get());
  const std::lock_guard lock(mutex_);
  std::erase_if(other_teams_, [](const std::weak_ptr<Team>& other) { return other.expired(); });
  other_teams_.push_back(made);
  return made;
}

c10d::ErrorType Backend::getError() {
  const std::shared_ptr<Team> ours = team();
  if (ours->failure() == nullptr) {
    return c10d::ErrorType::SUCCESS;
  }
  return ours->has_timed_out() ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
}

void Backend::abort() {
  const std::string reason = "the process group was aborted";
  const std::lock_guard lock(mutex_);
  if (team_) {
    team_->note_raised();
    team_->abort(reason);
  }
  for (const std::weak_ptr<Team>& other : other_teams_) {
    if (const std::shared_ptr<Team> alive = other.lock()) {
      alive->abort(reason);
    }
  }
}

// Peers may need this rank's open collectives and sends. Nobody needs its open receives.
void Backend::shutdown() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Team> ending = team_;
  lock.unlock();
  if (!ending || is_forked_child()) {
    return;
  }
  // A receive in a batch with sends counts as a send, and must end first.
  launcher_.close_mailbox();
  ProgressThread::instance().wait_until([&] {
    return ending->open_operations(CallBuilder::Kind::collective) +
               ending->open_operations(CallBuilder::Kind::send) ==
           0;
  });
  lock.lock();
  team_.reset();
  lock.unlock();
  ending->raise_unraised();
}

}  // namespace stretto::python
