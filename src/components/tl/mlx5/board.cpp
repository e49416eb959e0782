#include "components/tl/mlx5/board.h"

namespace stretto::mlx5 {

Descriptor Board::make_file(std::size_t slots, Rank ranks) {
  return Descriptor::anonymous_file("stretto-mlx5", bytes_for(slots, ranks));
}

Board::Board(const Descriptor& file, std::size_t slots, Rank ranks)
    : mapping_(file, 0, bytes_for(slots, ranks)),
      header_(reinterpret_cast<Header*>(mapping_.bytes().data())),
      postings_(reinterpret_cast<Posting*>(header_ + 1)),
      ranks_(ranks) {}

void Board::post(const Turn& turn, Rank local, const Buffers& buffers) {
  Posting& posting = postings(turn)[local];
  posting.buffers = buffers;
  posting.stamp = turn.stamp;
  posting.round.store(turn.round, std::memory_order_release);
}

void Board::report(const Error& error) noexcept {
  if (!header_->claimed.exchange(true)) {
    std::string_view(error.what()).copy(header_->message.data(), header_->message.size() - 1);
    header_->status.store(error.status(), std::memory_order_release);
  }
}

}  // namespace stretto::mlx5
