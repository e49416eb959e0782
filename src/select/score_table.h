#pragma once

#include <array>
#include <string>
#include <vector>

#include "select/transport_scores.h"

namespace stretto {

// An algorithm of some transport that may run a call, with its score.
struct Candidate {
  std::size_t transport_index;  // Among the transports that the table was built from.
  const Algorithm* algorithm;
  Score score;
  bool has_user_rule = false;  // One of the user's TUNE rules for the transport covers the call.

  bool operator==(const Candidate&) const = default;
};

// The selection table of a team. For each operation, memory kind and size it lists the algorithms
// to try, best first.
class STRETTO_EXPORT ScoreTable {
 public:
  // Equal scores keep the order of `tls`.
  ScoreTable(std::span<const TransportScores> tls, Rank team_size);

  std::span<const Candidate> candidates(Op op, MemoryKind memory, std::uint64_t size) const {
    const SizeRange* range =
        ranges_[static_cast<std::size_t>(op)][static_cast<std::size_t>(memory)].data();
    while (size > range->last_size) {
      ++range;
    }
    return range->candidates;
  }

  // The one-sided alltoallv that a TUNE rule names, or null. Such a rule changes what the arguments
  // mean, so it applies whichever transport scores highest.
  const Candidate* one_sided(MemoryKind memory) const {
    const Candidate& best = one_sided_[static_cast<std::size_t>(memory)];
    return best.score > 0 ? &best : nullptr;
  }

  // A line for each operation and memory kind that has a candidate, with the best for each size.
  std::string describe() const;

 private:
  // A range of message sizes that have the same candidates.
  struct SizeRange {
    std::uint64_t last_size;
    std::vector<Candidate> candidates;
  };
  using SizeRanges = std::vector<SizeRange>;  // Ascending, and the last has no upper limit.

  static SizeRanges make_ranges(std::span<const TransportScores> tls, SelectionKey key);

  std::vector<std::string_view> transports_;
  std::array<std::array<SizeRanges, memory_kind_count>, op_count> ranges_;
  std::array<Candidate, memory_kind_count> one_sided_{};
};

}  // namespace stretto
