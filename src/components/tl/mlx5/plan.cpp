#include "components/tl/mlx5/plan.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace stretto::mlx5 {
namespace {

// An entry of a key that repeats has 16 bits for its length.
constexpr std::size_t longest_run_bytes = 65535;

}  // namespace

bool TransposeLimits::admit(Rank block_rows, Rank block_columns, std::size_t message) const {
  // The unit pads each element, and then each row.
  const std::size_t padded_element = std::bit_ceil(std::max<std::size_t>(message, 8));
  const std::size_t padded_row =
      std::max<std::size_t>(std::bit_ceil(block_columns) * padded_element, 128);
  return message <= element && block_rows <= rows && block_columns <= columns &&
         block_rows * padded_row <= bytes;
}

void TransposeLimits::intersect(const TransposeLimits& other) {
  *this = {std::min(element, other.element), std::min(rows, other.rows),
           std::min(columns, other.columns), std::min(bytes, other.bytes)};
}

NodeLayout::NodeLayout(std::span<const Rank> node_sizes) {
  for (const Rank size : node_sizes) {
    firsts_.push_back(firsts_.back() + size);
    common_divisor_ = std::gcd(common_divisor_, size);
  }
}

std::optional<Plan> Plan::transposing(const NodeLayout& node_layout, std::size_t message,
                                      const TransposeLimits& limits) {
  const Rank divisor = node_layout.common_divisor();
  // Of equal areas the squarest is best, since its shorter side sets the smallest DMA.
  const auto merit = [](Rank rows, Rank columns) {
    return std::pair(rows * columns, std::min(rows, columns));
  };
  std::optional<Plan> best;
  for (Rank rows = std::min(divisor, limits.rows); rows >= 2; --rows) {
    for (Rank columns = 2; divisor % rows == 0 && columns <= divisor; ++columns) {
      if (divisor % columns == 0 && limits.admit(rows, columns, message) &&
          (!best || merit(rows, columns) > merit(best->rows, best->columns))) {
        best = Plan{&node_layout, message, true, rows, columns, columns, rows};
      }
    }
  }
  return best;
}

Plan Plan::key_to_key(const NodeLayout& node_layout, std::size_t message) {
  const Rank everyone = node_layout.ranks();
  const Rank node_size = node_layout.size(0);
  if (node_layout.uniform() && node_size * message <= longest_run_bytes) {
    return {&node_layout, message, false, node_size, node_size, node_size, 1};
  }
  if (message <= longest_run_bytes) {
    return {&node_layout, message, false, 1, whole_node, everyone, 1};
  }
  return {&node_layout, message, false, 1, 1, everyone, everyone};
}

BlockList::BlockList(const Plan& plan, Rank from, Rank to)
    : plan_(plan),
      from_(from),
      to_(to),
      columns_(plan.columns == Plan::whole_node ? plan.node_layout->size(to) : plan.columns),
      per_row_(plan.node_layout->size(to) / columns_),
      count_(plan.message == 0 ? 0
                               : std::size_t{per_row_} * plan.node_layout->size(from) / plan.rows) {
}

std::uint64_t BlockList::send_offset(std::size_t block) const {
  return offset(from_, plan_.send_run, sender(block),
                plan_.node_layout->first(to_) + receiver(block));
}

std::uint64_t BlockList::receive_offset(std::size_t block) const {
  return offset(to_, plan_.receive_run, receiver(block),
                plan_.node_layout->first(from_) + sender(block));
}

std::uint64_t BlockList::offset(Rank node, Rank run, Rank local, Rank peer) const {
  const std::uint64_t round = peer / run;
  return ((round * plan_.node_layout->size(node) + local) * run + peer % run) * plan_.message;
}

}  // namespace stretto::mlx5
