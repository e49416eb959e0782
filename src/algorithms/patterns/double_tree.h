// Two binary trees under one root, such that no other rank has children in both. When each tree
// carries half of a vector, a rank sends and receives no more than the vector's length.
#pragma once

#include <array>
#include <bit>
#include <optional>

#include "algorithms/patterns/ranks.h"

namespace stretto {

// One rank's edges in one of the two trees.
//
// The root is node 0, and has one child. Nodes 1 to size - 1 form a search tree whose leaves are
// the odd ones. The second tree moves each rank on by one node, which swaps odd and even.
class BinaryTree {
 public:
  BinaryTree(Rank rank, Rank size, Rank root, bool second)
      : size_(size), root_(root), shift_(second ? 1 : 0) {
    const Rank position = behind(rank, root, size);
    const Rank node = position == 0 ? 0 : 1 + ahead(position - 1, shift_, size - 1);
    if (node != 0) {
      parent_ = rank_at(above(node));
    }
    for (Rank ancestor = node; ancestor != 0; ancestor = above(ancestor)) {
      ++depth_;
    }
    Rank reach = node == 0 ? std::bit_floor(size - 1) : lowest_bit(node) / 2;
    if (node != 0 && reach != 0) {
      children_[child_count_++] = rank_at(node - reach);
    }
    while (reach >= size - node) {
      reach /= 2;
    }
    if (reach != 0) {
      children_[child_count_++] = rank_at(node + reach);
    }
  }

  // The depth of the deepest rank.
  static Rank height(Rank size) { return std::bit_width(size - 1); }

  std::optional<Rank> parent() const { return parent_; }
  std::span<const Rank> children() const { return std::span(children_).first(child_count_); }
  Rank depth() const { return depth_; }

 private:
  static Rank lowest_bit(Rank node) { return node & (~node + 1); }

  Rank above(Rank node) const {
    const Rank left_of_subtree = node - lowest_bit(node);
    const std::uint64_t in_full_tree = left_of_subtree | (std::uint64_t{2} * lowest_bit(node));
    return in_full_tree < size_ ? static_cast<Rank>(in_full_tree) : left_of_subtree;
  }

  Rank rank_at(Rank node) const {
    return node == 0 ? root_ : ahead(root_, 1 + behind(node - 1, shift_, size_ - 1), size_);
  }

  Rank size_;
  Rank root_;
  Rank shift_;
  std::optional<Rank> parent_;
  std::array<Rank, 2> children_{};
  Rank child_count_ = 0;
  Rank depth_ = 0;
};

}  // namespace stretto
