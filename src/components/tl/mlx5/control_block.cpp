#include "components/tl/mlx5/control_block.h"

namespace stretto::mlx5 {

Descriptor ControlBlock::make_file(std::size_t slots, Rank ranks) {
  return Descriptor::anonymous_file("stretto-mlx5", bytes_for(slots, ranks));
}

ControlBlock::ControlBlock(const Descriptor& file, std::size_t slots, Rank ranks)
    : mapping_(file, 0, bytes_for(slots, ranks)),
      header_(reinterpret_cast<Header*>(mapping_.bytes().data())),
      entries_(reinterpret_cast<RankEntry*>(header_ + 1)),
      ranks_(ranks) {}

void ControlBlock::post(const CallId& call_id, Rank local, const RankBuffers& buffers) {
  RankEntry& entry = entries(call_id)[local];
  entry.buffers = buffers;
  entry.signature = call_id.signature;
  entry.epoch.store(call_id.epoch, std::memory_order_release);
}

void ControlBlock::report(const Error& error) noexcept {
  if (!header_->claimed.exchange(true)) {
    std::string_view(error.what()).copy(header_->message.data(), header_->message.size() - 1);
    header_->status.store(error.status(), std::memory_order_release);
  }
}

}  // namespace stretto::mlx5
