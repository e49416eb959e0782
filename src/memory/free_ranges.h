#pragma once

#include <algorithm>
#include <map>
#include <optional>

namespace stretto {

// A first-fit free list over a range of offsets.
class FreeRanges {
 public:
  FreeRanges(std::size_t offset, std::size_t bytes) : lengths_{{offset, bytes}} {}

  std::optional<std::size_t> take(std::size_t bytes) {
    const auto fit =
        std::ranges::find_if(lengths_, [&](const auto& range) { return range.second >= bytes; });
    if (fit == lengths_.end()) {
      return std::nullopt;
    }
    const auto [offset, length] = *fit;
    lengths_.erase(fit);
    if (length > bytes) {
      lengths_.emplace(offset + bytes, length - bytes);
    }
    return offset;
  }

  void give_back(std::size_t offset, std::size_t bytes) {
    const auto range = lengths_.emplace(offset, bytes).first;
    absorb_next(range);
    if (range != lengths_.begin()) {
      absorb_next(std::prev(range));
    }
  }

 private:
  using Lengths = std::map<std::size_t, std::size_t>;

  void absorb_next(Lengths::iterator first) {
    const auto next = std::next(first);
    if (next != lengths_.end() && first->first + first->second == next->first) {
      first->second += next->second;
      lengths_.erase(next);
    }
  }

  Lengths lengths_;  // By offset.
};

}  // namespace stretto
