// A rank's short blocks travel to and from its leader as a stream, ordered by the other end's node
// and rank. A bundle from one leader to another is a checksum, then its blocks by sender, then by
// receiver. The checksum covers the lengths of all blocks between the two nodes, long ones too, so
// that counts which differ are caught even where their totals agree.
#include "components/tl/hier/bundles.h"

#include <algorithm>

#include "base/hash.h"
#include "components/tl/hier/packing.h"
#include "memory/copy.h"

namespace stretto::hier {
namespace {

enum class Way : std::uint8_t { out, in };
using Checksum = std::uint64_t;

class Bundles {
 public:
  Bundles(Tiers& tiers, const Call& call)
      : tiers_(tiers),
        call_(call),
        hierarchy_(tiers.hierarchy),
        nodes_(hierarchy_.nodes),
        limit_(bundle_limit(hierarchy_)) {}

  Steps exchange() {
    if (call_.op == Op::alltoallv) {
      co_await gather_lengths();
    }
    const Blocks outgoing = make_streams(Way::out);
    const Blocks incoming = make_streams(Way::in);
    for_own_blocks(call_.src, outgoing[0], [](Bytes block, Bytes place) { copy(place, block); });

    co_await tiers_.node.gather(outgoing[0], outgoing);
    if (hierarchy_.is_leader()) {
      const Blocks sent = make_bundles(Way::out);
      const Blocks received = make_bundles(Way::in);
      fill_bundles(sent, outgoing);
      co_await tiers_.rail.alltoall(sent, received, is_regular());
      empty_bundles(received, incoming);
    }
    co_await tiers_.node.scatter(incoming, incoming[0]);

    for_own_blocks(call_.dst, incoming[0], [](Bytes block, Bytes place) { copy(block, place); });
  }

 private:
  bool is_regular() const { return call_.op == Op::alltoall && hierarchy_.has_equal_nodes; }

  // How many ranks' streams this one holds. The first is its own, and a leader has its whole
  // node's.
  Rank holders() const { return hierarchy_.is_leader() ? tiers_.node.size() : 1; }

  // Of the block between a holder and any rank.
  std::size_t length(Way way, Rank holder, Rank rank) const {
    return lengths_.empty() ? call_.src.block(0).size() : lengths_[place_of(way, holder, rank)];
  }
  std::size_t place_of(Way way, Rank holder, Rank rank) const {
    return (std::size_t{holder} * 2 + static_cast<std::size_t>(way)) * call_.group.size + rank;
  }
  std::size_t bundled(std::size_t bytes) const { return bytes <= limit_ ? bytes : 0; }

  std::size_t bundled_with_node(Way way, Rank holder, Rank node) const {
    std::size_t bytes = 0;
    for (const Rank rank : nodes_.members(node)) {
      bytes += bundled(length(way, holder, rank));
    }
    return bytes;
  }

  template <class Visit>
  void for_other_nodes(Visit visit) const {
    for (Rank node = 0; node < nodes_.count(); ++node) {
      if (node != hierarchy_.node) {
        visit(node);
      }
    }
  }

  template <class Visit>
  void for_own_blocks(const Buffer& blocks, Bytes stream, Visit visit) const {
    for_other_nodes([&](Rank node) {
      for (const Rank rank : nodes_.members(node)) {
        const Bytes block = blocks.block(rank).first(bundled(blocks.block(rank).size()));
        visit(block, take_front(stream, block.size()));
      }
    });
  }

  // Scratch for `count` blocks that lie back to back.
  template <class SizeOf>
  std::span<Bytes> make_blocks(Rank count, SizeOf size_of) const {
    const std::span<std::size_t> sizes = tiers_.channel.scratch_array<std::size_t>(count);
    std::size_t total = 0;
    for (Rank i = 0; i < count; ++i) {
      total += sizes[i] = size_of(i);
    }
    Bytes rest = tiers_.channel.scratch(total);
    const std::span<Bytes> blocks = tiers_.channel.scratch_array<Bytes>(count);
    std::ranges::transform(sizes, blocks.begin(),
                           [&](std::size_t bytes) { return take_front(rest, bytes); });
    return blocks;
  }

  Steps gather_lengths() {
    const std::size_t row = place_of(Way::out, 1, 0);
    const Blocks rows = make_blocks(holders(), [&](Rank) { return row * sizeof(std::size_t); });
    lengths_ = {reinterpret_cast<std::size_t*>(rows[0].data()), row * holders()};
    for (Rank rank = 0; rank < call_.group.size; ++rank) {
      lengths_[place_of(Way::out, 0, rank)] = call_.src.block(rank).size();
      lengths_[place_of(Way::in, 0, rank)] = call_.dst.block(rank).size();
    }
    return tiers_.node.gather(rows[0], rows);
  }

  Blocks make_streams(Way way) const {
    return make_blocks(holders(), [&](Rank holder) {
      std::size_t bytes = 0;
      for_other_nodes([&](Rank node) { bytes += bundled_with_node(way, holder, node); });
      return bytes;
    });
  }

  // A regular exchange can use the algorithms with fewer rounds, at the price of an idle bundle
  // from each leader to itself.
  Blocks make_bundles(Way way) const {
    return make_blocks(nodes_.count(), [&](Rank node) {
      std::size_t bytes = sizeof(Checksum);
      for (Rank holder = 0; holder < holders(); ++holder) {
        bytes += bundled_with_node(way, holder, node);
      }
      return node != hierarchy_.node || is_regular() ? bytes : 0;
    });
  }

  // A copy of the streams, to be used up from the front.
  std::span<Bytes> cursors_into(Blocks streams) const {
    const std::span<Bytes> cursors = tiers_.channel.scratch_array<Bytes>(streams.size());
    std::ranges::copy(streams, cursors.begin());
    return cursors;
  }

  void fill_bundles(Blocks bundles, Blocks streams) const {
    const std::span<Bytes> unread = cursors_into(streams);
    for_other_nodes([&](Rank node) {
      Bytes room = bundles[node].subspan(sizeof(Checksum));
      Checksum checksum = 0;
      for (Rank sender = 0; sender < holders(); ++sender) {
        const std::size_t bytes = bundled_with_node(Way::out, sender, node);
        copy(take_front(room, bytes), take_front(unread[sender], bytes));
        for (const Rank receiver : nodes_.members(node)) {
          checksum = mix(checksum, length(Way::out, sender, receiver));
        }
      }
      copy(bundles[node], bytes_of(checksum));
    });
  }

  void empty_bundles(Blocks bundles, Blocks streams) const {
    const std::span<Bytes> room = cursors_into(streams);
    for_other_nodes([&](Rank node) {
      Bytes unread = bundles[node];
      Checksum stated = 0;
      copy(bytes_of(stated), take_front(unread, sizeof stated));
      Checksum expected = 0;
      for (const Rank sender : nodes_.members(node)) {
        for (Rank receiver = 0; receiver < holders(); ++receiver) {
          const std::size_t bytes = length(Way::in, receiver, sender);
          copy(take_front(room[receiver], bundled(bytes)), take_front(unread, bundled(bytes)));
          expected = mix(expected, bytes);
        }
      }
      if (stated != expected) {
        fail(UCC_ERR_INVALID_PARAM,
             "the send counts on the node of {} differ from the receive counts on this node",
             hierarchy_.team.describe(nodes_.members(node).front()));
      }
    });
  }

  Tiers& tiers_;
  const Call& call_;
  const Hierarchy& hierarchy_;
  const Grouping& nodes_;
  std::size_t limit_;
  std::span<std::size_t> lengths_;  // Empty for an alltoall, whose blocks are all alike.
};

}  // namespace

std::size_t bundle_limit(const Hierarchy& hierarchy) {
  const std::size_t blocks = std::size_t{hierarchy.nodes.largest()} * hierarchy.team.size();
  return std::min(hierarchy.limits.bundle_bytes, hierarchy.limits.scratch_bytes / blocks);
}

Steps exchange_bundles(Tiers& tiers, const Call& call) {
  Bundles bundles(tiers, call);
  co_await bundles.exchange();
}

}  // namespace stretto::hier
