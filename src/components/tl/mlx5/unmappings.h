#pragma once

#include <cstdint>
#include <optional>

namespace stretto::mlx5 {

// A reader's place in the process's log of address ranges whose pages have gone. UCX's memory
// events write the log, from any thread and even from inside free.
class Unmappings {
 public:
  struct Range {
    std::uintptr_t begin;
    std::uintptr_t end;
  };

  // Why this process cannot have the events, or null if it can.
  static const char* obstacle();
  // Nothing if there is an obstacle.
  static std::optional<Unmappings> follow();

  // The oldest unread range. A reader that has fallen too far behind gets the whole address space.
  std::optional<Range> next();

 private:
  std::uint64_t read_ = 0;
};

}  // namespace stretto::mlx5
