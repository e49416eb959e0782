// The k-nomial exchange: rounds in which small circles of ranks all talk to each other.
#pragma once

#include <algorithm>
#include <array>

#include "algorithms/patterns/ranks.h"

namespace stretto {

// Gives out the seats of an exchange, counting ranks from `origin`. Each of the first `pairs` seats
// stands for two neighbours: a host, who takes part, and its guest.
struct Seating {
  Rank ranks = 1;
  Rank origin = 0;
  Rank pairs = 0;

  Rank ranks_before(Rank seat) const { return seat + std::min(seat, pairs); }
  Rank host_of(Rank seat) const { return ahead(origin, ranks_before(seat), ranks); }
};

// Evenly spaced seats. Their hosts have the places 0 to size - 1, and this rank has `place`.
struct Circle {
  static Circle of_all(Rank rank, Rank size) {
    return {.size = size, .place = rank, .seating = {.ranks = size}};
  }

  Rank operator[](Rank at) const { return seating.host_of(first_seat + at * stride); }
  Others others() const { return {place, size}; }

  // Whether place 0 reaches the origin through the circles of earlier rounds alone. Such circles
  // form a tree.
  bool leads_to_origin() const { return first_seat < stride; }

  // The ranks that the member at a place has heard from in earlier rounds.
  RankRun heard_by(Rank at) const {
    const Rank seat = first_seat - first_seat % stride + at * stride;
    return {seating.host_of(seat),
            seating.ranks_before(seat + stride) - seating.ranks_before(seat)};
  }

  Rank size = 1;
  Rank place = 0;
  Rank first_seat = 0;
  Rank stride = 1;
  Seating seating;
};

// Writes a seat as a number whose digits are at most `radix`. The circle of a round holds the seats
// that differ only in that round's digit, nearest first. Digits that divide the size are preferred,
// so 6 or 24 ranks all have seats. Ranks left over become guests, and there are fewer than seats.
class KnomialExchange {
 public:
  KnomialExchange(Rank rank, Rank size, Rank radix, Rank origin = 0);

  // At least one.
  Rank rounds() const { return rounds_; }
  Circle circle(Rank round) const;

  bool is_guest() const { return is_guest_; }
  bool has_guest() const { return !is_guest_ && seat_ < seating_.pairs; }
  // For a host and its guest: the two of them, host first, and the other one.
  Circle pair() const;
  Rank partner() const { return pair()[is_guest_ ? 0 : 1]; }

 private:
  Seating seating_;
  Rank seat_ = 0;
  Rank rounds_ = 0;
  bool is_guest_ = false;
  std::array<std::uint16_t, 32> circle_sizes_;
};

}  // namespace stretto
