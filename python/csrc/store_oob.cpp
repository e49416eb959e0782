#include "csrc/store_oob.h"

#include <thread>

namespace stretto::python {
namespace {

using namespace std::chrono_literals;

StoreOob& oob_at(void* address) { return *static_cast<StoreOob*>(address); }

}  // namespace

// A store outlives its groups and their names recur, also with other sizes, so each exchange takes
// fresh keys.
StoreOob::StoreOob(c10::intrusive_ptr<c10d::Store> store, const std::string& name, int rank,
                   int size, std::chrono::milliseconds timeout)
    : store_(std::move(store)),
      rank_(rank),
      size_(size),
      timeout_(timeout),
      prefix_(c10::str("stretto/", name, "/", size, "/")) {
  prefix_ += std::to_string(store_->add(c10::str(prefix_, "made_by/", rank), 1));
}

ucc_oob_coll_t StoreOob::as_oob() {
  return {.allgather =
              [](void* mine, void* all, std::size_t bytes, void* self, void** request) {
                *request = self;
                return oob_at(self).guarded([&] {
                  oob_at(self).start(mine, all, bytes);
                  return true;
                });
              },
          .req_test =
              [](void* self) {
                return oob_at(self).guarded([&] { return oob_at(self).try_finish(); });
              },
          .req_free = [](void* /*self*/) { return UCC_OK; },
          .coll_info = this,
          .n_oob_eps = static_cast<std::uint32_t>(size_),
          .oob_ep = static_cast<std::uint32_t>(rank_)};
}

void StoreOob::rethrow_failure() const {
  if (failure_) {
    std::rethrow_exception(failure_);
  }
}

void StoreOob::start(const void* mine, void* all, std::size_t bytes) {
  ++round_;
  keys_.clear();
  for (int rank = 0; rank < size_; ++rank) {
    keys_.push_back(c10::str(prefix_, "/", round_, "/", rank));
  }
  all_ = static_cast<std::uint8_t*>(all);
  bytes_ = bytes;
  started_ = Clock::now();
  const auto* first = static_cast<const std::uint8_t*>(mine);
  store_->set(keys_[rank_], std::vector<std::uint8_t>(first, first + bytes));
}

bool StoreOob::try_finish() {
  if (!store_->check(keys_)) {
    const Clock::duration waited = Clock::now() - started_;
    if (waited > timeout_) {
      time_out();
    }
    // One server answers all ranks, so those that wait long ask less often.
    std::this_thread::sleep_for(std::min<Clock::duration>(waited / 4, 20ms));
    return false;
  }
  for (const std::vector<std::uint8_t>& value : store_->multiGet(keys_)) {
    TORCH_CHECK_WITH(DistStoreError, value.size() == bytes_, "the ranks of a group run different ",
                     "builds of Stretto, or the store holds the keys of an earlier job");
    all_ = std::copy(value.begin(), value.end(), all_);
  }
  return true;
}

void StoreOob::time_out() const {
  std::vector<int> absent;
  for (int rank = 0; rank < size_; ++rank) {
    if (!store_->check({keys_[rank]})) {
      absent.push_back(rank);
    }
  }
  C10_THROW_ERROR(DistBackendError,
                  c10::str("forming a team of ", size_, " timed out after ", timeout_.count(),
                           " ms, waiting for rank ", c10::Join(", ", absent)));
}

ucc_status_t StoreOob::guarded(c10::function_ref<bool()> step) noexcept {
  try {
    return step() ? UCC_OK : UCC_INPROGRESS;
  } catch (...) {
    failure_ = std::current_exception();
    return UCC_ERR_IO_ERROR;
  }
}

}  // namespace stretto::python
