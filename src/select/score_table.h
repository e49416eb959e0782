#pragma once

#include <array>
#include <string>
#include <vector>

#include "select/offer.h"

namespace stretto {

struct Candidate {
  std::size_t offer;  // Its place among the offers that built the table.
  const Algorithm* algorithm;
  Score score;

  bool operator==(const Candidate&) const = default;
};

// For each operation, memory kind and size: the algorithms to try, best first.
class STRETTO_EXPORT ScoreTable {
 public:
  // Equal scores keep the order of `offers`.
  ScoreTable(std::span<const Offer> offers, Rank team_size);

  std::span<const Candidate> candidates(Op op, MemoryKind memory, std::uint64_t size) const {
    const Band* band =
        bands_[static_cast<std::size_t>(op)][static_cast<std::size_t>(memory)].data();
    while (size > band->last_size) {
      ++band;
    }
    return band->candidates;
  }

  // Such a rule changes what the arguments mean, so it holds whichever transport scores highest.
  const Candidate* one_sided(MemoryKind memory) const {
    const Candidate& best = one_sided_[static_cast<std::size_t>(memory)];
    return best.score > 0 ? &best : nullptr;
  }

  // A line for each operation and memory kind that has a candidate, with the best for each size.
  std::string describe() const;

 private:
  struct Band {
    std::uint64_t last_size;
    std::vector<Candidate> candidates;
  };
  using Bands = std::vector<Band>;  // Ascending, and the last has no upper limit.

  static Bands make_bands(std::span<const Offer> offers, Situation situation);

  std::vector<std::string_view> transports_;
  std::array<std::array<Bands, memory_kind_count>, op_count> bands_;
  std::array<Candidate, memory_kind_count> one_sided_{};
};

}  // namespace stretto
