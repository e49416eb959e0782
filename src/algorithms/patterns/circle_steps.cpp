#include "algorithms/patterns/circle_steps.h"

namespace stretto {

Steps reduce_to(Channel& channel, const Reduction& reduction, Circle circle, Rank root, Bytes own,
                Bytes out, bool completes_result) {
  const Pieces pieces(own.size(), channel.piece_bytes(), reduction.element_bytes());
  if (circle.place != root) {
    for (std::size_t piece = 0; piece < pieces.count(); ++piece) {
      channel.send(circle[root], pieces.of(own, piece));
      co_await channel.wait(pieces.is_last(piece) ? 0 : Pieces::in_flight);
    }
    co_return;
  }
  Terms terms(channel, reduction, circle.size);
  for (std::size_t piece = 0; piece < pieces.count(); ++piece) {
    terms.collect(circle, pieces.of(own, piece));
    co_await channel.arrivals();
    terms.fold(pieces.of(out, piece), completes_result);
  }
}

}  // namespace stretto
