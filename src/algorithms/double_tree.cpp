// Bcast, reduce and allreduce over a double binary tree.
//
// Each tree carries half of the vector, in pieces that move one level per tick. Both ends of an
// edge start a transfer in the same tick, so one coroutine keeps every level of both trees busy.
#include "algorithms/patterns/double_tree.h"

#include "algorithms/collectives.h"
#include "algorithms/patterns/blocks.h"
#include "algorithms/patterns/reduce_operands.h"

namespace stretto {
namespace {

enum class Direction : std::uint8_t { down, up, up_then_down };

// The pipeline that moves one half of the vector through one of the two trees.
class Pipeline {
 public:
  Pipeline(Channel& channel, const Call& call, Direction direction, Rank root, Rank half)
      : channel_(channel),
        tree_(channel.rank(), channel.size(), root, /*second=*/half == 1),
        height_(BinaryTree::height(channel.size())),
        direction_(direction),
        element_bytes_(direction == Direction::down ? 1 : call.reduction.element_bytes()),
        src_(Partition(call.src.whole(), 2, element_bytes_)(half)),
        dst_(Partition(call.dst.whole(), 2, element_bytes_)(half)),
        pieces_(src_.size(), channel.piece_bytes(), element_bytes_),
        spares_(
            channel.scratch(direction != Direction::down && is_inner() ? 2 * pieces_.bytes() : 0),
            2),
        operands_(channel, call.reduction, 3) {}

  std::size_t ticks() const { return pieces_.count() + std::size_t{2} * height_; }

  void start_transfers(std::size_t tick) {
    if (direction_ != Direction::down) {
      move_up(tick);
    }
    if (direction_ != Direction::up) {
      move_down(tick);
    }
  }

  void reduce_arrivals() {
    if (reducing_) {
      const bool is_root = !tree_.parent();
      operands_.reduce_keeping_loans(is_root ? pieces_.of(dst_, *reducing_) : partial(*reducing_),
                                     is_root);
      reducing_.reset();
    }
  }

 private:
  bool is_inner() const { return tree_.parent() && !tree_.children().empty(); }

  // The piece whose turn it is, where the first one has its turn in tick `start`.
  std::optional<std::size_t> due(std::size_t tick, std::size_t start) const {
    const bool in_range = tick >= start && tick - start < pieces_.count();
    return in_range ? std::optional(tick - start) : std::nullopt;
  }

  // What this rank sends up. Two spare buffers take turns: one is sent while the other is reduced.
  Bytes partial(std::size_t piece) const {
    const Bytes own = pieces_.of(src_, piece);
    return is_inner() ? spares_(piece % 2).first(own.size()) : own;
  }

  void move_up(std::size_t tick) {
    const std::size_t start = height_ - tree_.depth();
    if (const auto piece = due(tick, start + 1); piece && tree_.parent()) {
      channel_.send(*tree_.parent(), partial(*piece));
    }
    if (const auto piece = due(tick, start); piece && (is_inner() || !tree_.parent())) {
      const Bytes own = pieces_.of(src_, *piece);
      operands_.add(own);
      for (const Rank child : tree_.children()) {
        operands_.borrow(child, own.size());
      }
      reducing_ = piece;
    }
  }

  void move_down(std::size_t tick) {
    const std::size_t start = (direction_ == Direction::down ? 0 : height_) + tree_.depth();
    if (const auto piece = due(tick, start + 1)) {
      for (const Rank child : tree_.children()) {
        channel_.send(child, pieces_.of(dst_, *piece));
      }
    }
    if (const auto piece = due(tick, start); piece && tree_.parent()) {
      channel_.receive(*tree_.parent(), pieces_.of(dst_, *piece));
    }
  }

  Channel& channel_;
  BinaryTree tree_;
  Rank height_;
  Direction direction_;
  std::size_t element_bytes_;
  Bytes src_;
  Bytes dst_;
  Pieces pieces_;
  Partition spares_;
  ReduceOperands operands_;
  std::optional<std::size_t> reducing_;
};

Steps run_pipelines(Channel& channel, const Call& call, Direction direction, Rank root) {
  Pipeline first(channel, call, direction, root, 0);
  Pipeline second(channel, call, direction, root, 1);
  // The first half is never the shorter one.
  for (std::size_t tick = 0; tick < first.ticks(); ++tick) {
    first.start_transfers(tick);
    second.start_transfers(tick);
    co_await channel.arrivals();
    first.reduce_arrivals();
    second.reduce_arrivals();
    co_await channel.wait();
  }
}

}  // namespace

Steps allreduce_double_tree(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  return run_pipelines(channel, call, Direction::up_then_down, 0);
}

Steps bcast_double_tree(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  return run_pipelines(channel, call, Direction::down, call.root);
}

Steps reduce_double_tree(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  return run_pipelines(channel, call, Direction::up, call.root);
}

}  // namespace stretto
