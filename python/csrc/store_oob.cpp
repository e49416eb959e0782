#include "csrc/store_oob.h"

#include <sstream>
#include <thread>
#include <utility>

namespace stretto::python {
namespace {

using namespace std::chrono_literals;

StoreOob& oob_at(void* address) { return *static_cast<StoreOob*>(address); }

}  // namespace

StoreOob::StoreOob(c10::intrusive_ptr<c10d::Store> store, const std::string& name, int rank,
                   int size, std::chrono::milliseconds timeout)
    : store_(std::move(store)),
      rank_(rank),
      size_(size),
      timeout_(timeout),
      prefix_(c10::str("stretto/", name, "/", size, "/")),
      ticket_(store_->add(prefix_ + "tickets", 1)) {}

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
  const auto* first = static_cast<const std::uint8_t*>(mine);
  mine_.assign(first, first + bytes);
  all_ = static_cast<std::uint8_t*>(all);
  started_ = Clock::now();
}

void StoreOob::send() {
  for (int rank = 0; rank < size_; ++rank) {
    keys_.push_back(c10::str(prefix_, session_, "/", round_, "/", rank));
  }
  store_->set(keys_[rank_], mine_);
}

void StoreOob::offer_session() {
  session_ = ticket_;
  const std::string offer = c10::str(session_, " ", store_->get_to_str(prefix_ + "tickets"));
  if (std::exchange(offer_, offer) != offer) {  // A FileStore grows with every write.
    store_->set(prefix_ + "offer", offer);
  }
}

void StoreOob::look_for_session() {
  if (store_->check({prefix_ + "offer"})) {
    std::int64_t offered = 0;
    std::int64_t last_ticket = 0;
    std::istringstream(store_->get_to_str(prefix_ + "offer")) >> offered >> last_ticket;
    session_ = last_ticket >= ticket_ ? offered : 0;
  }
}

bool StoreOob::try_finish() {
  if (rank_ == 0 && round_ == 1) {
    offer_session();
  } else if (session_ == 0) {
    look_for_session();
  }
  if (session_ != 0 && keys_.empty()) {
    send();
  }
  if (keys_.empty() || !store_->check(keys_)) {
    const Clock::duration waited = Clock::now() - started_;
    if (waited > timeout_) {
      time_out();
    }
    // One server answers all ranks, so those that wait long ask less often.
    std::this_thread::sleep_for(std::min<Clock::duration>(waited / 4, 20ms));
    return false;
  }
  for (const std::vector<std::uint8_t>& value : store_->multiGet(keys_)) {
    TORCH_CHECK_WITH(DistStoreError, value.size() == mine_.size(),
                     "the ranks of a group run different builds of Stretto");
    all_ = std::copy(value.begin(), value.end(), all_);
  }
  return true;
}

void StoreOob::time_out() const {
  std::vector<int> absent;
  for (int rank = 0; rank < size_; ++rank) {
    if (keys_.empty() ? rank == 0 : !store_->check({keys_[rank]})) {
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
