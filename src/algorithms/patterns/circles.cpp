#include "algorithms/patterns/circles.h"

namespace stretto {
namespace {

Rank next_circle_size(Rank remaining, Rank radix) {
  if (remaining <= radix) {
    return remaining;
  }
  for (Rank divisor = radix; divisor >= 2; --divisor) {
    if (remaining % divisor == 0) {
      return divisor;
    }
  }
  return radix;
}

}  // namespace

KnomialExchange::KnomialExchange(Rank rank, Rank size, Rank radix, Rank origin) {
  Rank seats = 1;
  Rank remaining = size;
  do {
    const Rank circle_size = next_circle_size(remaining, radix);
    circle_sizes_[rounds_++] = static_cast<std::uint16_t>(circle_size);
    seats *= circle_size;
    remaining /= circle_size;
  } while (remaining > 1);

  seating_ = {.ranks = size, .origin = origin, .pairs = size - seats};
  const Rank position = behind(rank, origin, size);
  const bool paired = position / 2 < seating_.pairs;
  seat_ = paired ? position / 2 : position - seating_.pairs;
  is_guest_ = paired && position % 2 == 1;
}

Circle KnomialExchange::circle(Rank round) const {
  Rank stride = 1;
  for (Rank earlier = 0; earlier < round; ++earlier) {
    stride *= circle_sizes_[earlier];
  }
  const Rank size = circle_sizes_[round];
  const Rank place = seat_ / stride % size;
  return {.size = size,
          .place = place,
          .first_seat = seat_ - place * stride,
          .stride = stride,
          .seating = seating_};
}

Circle KnomialExchange::pair() const {
  return {.size = 2,
          .place = is_guest_ ? 1U : 0U,
          .first_seat = 2 * seat_,
          .seating = {.ranks = seating_.ranks, .origin = seating_.origin}};
}

}  // namespace stretto
