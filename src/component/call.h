// One operation's arguments, checked and in a single form. Transports see nothing else of a call.
#pragma once

#include <ucc/api/ucc.h>

#include <memory>
#include <optional>
#include <vector>

#include "base/pool.h"
#include "memory/kind.h"
#include "memory/reduction.h"
#include "select/op.h"

namespace stretto {

class TransportTeam;

// A caller's buffer, in bytes: one contiguous range, or a block for each rank.
class STRETTO_EXPORT Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Bytes whole) : whole_(whole) {}
  // Equal blocks, back to back.
  Buffer(Bytes whole, std::size_t block_bytes) : whole_(whole), block_bytes_(block_bytes) {}
  // Arbitrary blocks. Pass `whole` if they are contiguous and in rank order.
  explicit Buffer(PooledArray<Bytes> blocks, Bytes whole = {})
      : whole_(whole), blocks_(std::move(blocks)) {}

  // A second description of the same bytes.
  Buffer same_memory() const;

  Bytes whole() const { return whole_; }
  std::byte* data() const { return whole_.data(); }
  std::size_t size() const { return whole_.size(); }

  Bytes block(Rank rank) const {
    if (blocks_.data() == nullptr) [[likely]] {
      return {whole_.data() + rank * block_bytes_, block_bytes_};
    }
    return blocks_[rank];
  }

  // The same lengths at another address. Not for arbitrary blocks.
  void move_to(std::byte* start) { whole_ = {start, whole_.size()}; }
  // Only for arbitrary blocks that have no `whole`.
  void set_block(Rank rank, Bytes block) { blocks_[rank] = block; }

 private:
  Bytes whole_;
  std::size_t block_bytes_ = 0;
  PooledArray<Bytes> blocks_;
};

// The ranks that make a call: the whole team, or an active set. Algorithms number them from zero.
struct Group {
  Rank rank = 0;
  Rank size = 1;
  Rank first = 0;
  std::int32_t stride = 1;

  Rank team_rank(Rank member) const { return first + member * static_cast<Rank>(stride); }
};

// The arguments of an operation that is no UCC collective, such as a dispatch.
struct STRETTO_EXPORT CallDetails : Pooled {
  virtual ~CallDetails() = default;
};

// Brings a call's data into the form that `src` and `dst` describe, and back, around each run.
struct STRETTO_EXPORT Conversion : Pooled {
  virtual ~Conversion() = default;
  virtual void before_run() = 0;
  virtual void after_run() = 0;
};

// An alltoallv in which the sender says where its block lands. Its `dst` is the whole mapped
// segment that holds the caller's buffer.
struct OneSidedCall : CallDetails {
  PooledArray<std::uint64_t> offsets;  // In bytes, into each rank's segment.
};

// Odd domains, and domain zero, match calls in the order of their posts. The others match them in
// the order of their inits. This constant is the init-ordered domain of a whole team.
inline constexpr std::uint64_t init_order_domain = 2;
constexpr bool matches_by_init(std::uint64_t domain) { return domain != 0 && domain % 2 == 0; }

// One operation's checked arguments.
//
// What `src` and `dst` hold. "Blocks" means that `block(rank)` is valid; a side that a rank does
// not use is empty. A v-collective's blocks have no `whole()`, except reduce_scatterv's.
//
//   operation            src                     dst                     in place
//   allreduce            the vector              the vector              src is dst
//   reduce               the vector              the vector, at root     src is dst
//   bcast                the data                the same                always
//   reduce_scatter(v)    blocks                  own block               dst is src.block(rank)
//   allgather(v)         own block               blocks                  src is dst.block(rank)
//   gather(v)            own block               blocks, at root         src is dst.block(rank)
//   scatter(v)           blocks, at root         own block               dst is src.block(rank)
//   alltoall(v)          blocks                  blocks                  src is dst
//
// Ranks may differ in whether their call is in place. `src` is written only by an in-place call.
struct Call : Pooled {
  Op op = Op::barrier;
  MemoryKind memory = MemoryKind::host;
  bool in_place = false;
  bool persistent = false;
  bool poll_in_post = false;
  bool moves_nothing = false;  // Every count is zero on every rank. The call completes at once.
  // MPI's alltoallv, gatherv and scatterv: a peer may send fewer bytes than its block of `dst`
  // holds. They land at the start, and the rest stays untouched. A rank's own block has the exact
  // length.
  bool accepts_shorter = false;

  Group group;
  Rank root = 0;  // A member of `group`.
  Buffer src;
  Buffer dst;
  Reduction reduction;

  // The message size that the selector looks up and algorithms may branch on. Equal on all ranks.
  std::uint64_t agreed_size = 0;
  // A hash of all that ranks must agree on. Every message carries it.
  std::uint32_t signature = 0;
  // The call's sequence number in an ordering domain that matches by init. All its runs share that
  // number, and stay apart because messages between two ranks match in order.
  std::uint32_t init_number = 0;
  // Calls match within an ordering domain. Zero is the team's default; each active set, and each
  // tag, has another.
  std::uint64_t domain = 0;

  std::optional<void*> stream;        // Set if this run is ordered on a CUDA stream.
  std::optional<void*> named_stream;  // The stream in the call's arguments, used by a plain post.
  double timeout_seconds = 0;         // Zero for none.
  ucc_coll_callback_t callback{};

  const TransportTeam* bound_to = nullptr;  // If set, no other transport is considered.
  std::vector<Bytes>* unfilled = nullptr;   // If set, a run appends what shorter messages left out.
  std::unique_ptr<CallDetails> details;
  std::unique_ptr<Conversion> conversion;
};

// Fills in `agreed_size` and `signature` for a UCC collective, from the fields above them.
STRETTO_EXPORT void seal_collective(Call& call);

// A second description of a collective, on the same buffers, for running it inside another task.
STRETTO_EXPORT std::unique_ptr<Call> copy_of_call(const Call& call, MemoryKind memory);

// In a v-collective: the length of this rank's block for `other`, or of its room for one from
// there.
STRETTO_EXPORT std::uint64_t bytes_to(const Call& call, Rank other);
STRETTO_EXPORT std::uint64_t bytes_from(const Call& call, Rank other);

// Shortens that room to `bytes`, if it is longer. For a call that `accepts_shorter`.
void expect_from(Call& call, Rank other, std::uint64_t bytes);

// Operations in which a rank may have no bytes while others do, and so not know their memory kind.
constexpr bool may_hide_kind(Op op) {
  return op == Op::alltoallv || op == Op::gatherv || op == Op::scatterv;
}

}  // namespace stretto
