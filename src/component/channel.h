#pragma once

#include <vector>

#include "base/steps.h"
#include "component/call.h"
#include "component/wire.h"

namespace stretto {

class Team;

// What an algorithm communicates through: numbered peers, messages, waits and scratch.
//
// Sends and receives only post a transfer. Between two ranks they match in the order they were
// posted, and must be of equal length, except after `accept_shorter`. Their buffers are in use
// until a wait covers them.
class STRETTO_EXPORT Channel : NonMovable {
 public:
  Channel(Wire& wire, Team& team, Group group, Envelope envelope = {})
      : wire_(wire), team_(team), group_(group), envelope_(envelope) {}
  ~Channel();

  Rank rank() const { return group_.rank; }
  Rank size() const { return group_.size; }
  Team& team() const { return team_; }
  std::size_t piece_bytes() const { return wire_.piece_bytes(); }

  void send(Rank to, ConstBytes data);
  void receive(Rank from, Bytes data) { receive(from, data, data.size() >= larger_than_caches); }
  // `bypass_caches` is a hint to the wire. It suits any piece of a result that cannot stay in the
  // caches, unless that piece is read soon.
  void receive(Rank from, Bytes data, bool bypass_caches);

  // Receives without naming a buffer, so that shared memory can be read in place. Once `arrivals`
  // has returned, `view` points at the bytes, with no particular alignment. `view` may change
  // during any co_await, and is valid until `end_loans` or `wait`. The sender may block until then.
  void borrow(Rank from, std::size_t bytes, const std::byte*& view);
  void end_loans();

  // Awaits every receive and borrow, but no send.
  auto arrivals() {
    return Until([this] { return settles([this] { return open_receives_ == 0; }); });
  }

  // Ends the loans, then waits until at most `may_remain` transfers are outstanding.
  auto wait(std::size_t may_remain = 0) {
    end_loans();
    return Until([this, may_remain] {
      return settles([this, may_remain] { return open_sends_ + open_receives_ <= may_remain; });
    });
  }

  // Whether the buffer of some send is still in use.
  bool sending() const { return open_sends_ != 0; }

  // Uninitialised memory that lasts until the run ends, even if the algorithm is unwound.
  Bytes scratch(std::size_t bytes);

  template <class T>
  std::span<T> scratch_array(std::size_t count) {
    return {reinterpret_cast<T*>(scratch(count * sizeof(T)).data()), count};
  }

  // On a team that outlives losses: from now on a transfer with a lost rank completes without an
  // error, having moved any part of its bytes or lent none. Check Team::has_lost after the wait.
  void skip_lost_ranks() { skips_lost_ranks_ = true; }

  // From now on a receive, but no borrow, also takes a message that is shorter than its buffer. The
  // rest of that buffer is appended to `unfilled`, unless that is null.
  void accept_shorter(std::vector<Bytes>* unfilled) {
    accepts_shorter_ = true;
    unfilled_ = unfilled;
  }

  // For the channel's owner: sets the envelope of the next run's messages.
  void begin(const Envelope& envelope) { envelope_ = envelope; }
  // Cancels outstanding transfers. Once no buffer is in use, frees the scratch and returns true.
  bool close() noexcept;
  // Appends the team ranks with which transfers are outstanding.
  void list_awaited(std::vector<Rank>& ranks) const;

 private:
  friend class Transfer;

  struct ScratchBlock {
    ScratchBlock* next;
    std::size_t bytes;
  };

  template <class Condition>
  bool settles(Condition done) {
    if (!done()) {
      wire_.poll();
      check_team();
    }
    if (error_) [[unlikely]] {
      throw Error(*error_);
    }
    return done();
  }

  void check_team();
  [[gnu::cold, gnu::noinline]] void throw_team_error();
  Transfer& open(Transfer::Kind kind, Rank member, ConstBytes data);
  void drop_ended();
  void cancel_open_transfers() noexcept;

  Wire& wire_;
  Team& team_;
  Group group_;
  Envelope envelope_;
  Queue<Transfer, &Transfer::sibling_> transfers_;
  Queue<Transfer, &Transfer::sibling_> borrows_;
  std::size_t open_sends_ = 0;
  std::size_t open_receives_ = 0;
  ScratchBlock* scratch_ = nullptr;
  std::unique_ptr<Error> error_;
  std::vector<Bytes>* unfilled_ = nullptr;
  bool skips_lost_ranks_ = false;
  bool accepts_shorter_ = false;
};

}  // namespace stretto
