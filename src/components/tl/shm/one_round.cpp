#include "components/tl/shm/one_round.h"

#include <functional>

#include "algorithms/collectives.h"
#include "component/team.h"

namespace stretto::shm {
namespace {

constexpr std::size_t max_bytes = 8 * kib;

// A few microseconds, for a caller that blocks anyway.
constexpr int spin_polls = 2000;

// The same for one that calls progress. After these the wire takes over, which also notices faults.
constexpr int spin_progress_calls = 200;

struct PooledChannel : Channel, Pooled {
  using Channel::Channel;
};

// The task of a one-round collective. It falls back to a Channel if a queue is full, a peer is
// late or a message is shorter than its block. The operation is a template parameter, so that its
// branches resolve at compile time.
template <Op Operation>
class OneRoundTask final : public Task {
 public:
  OneRoundTask(const ShmTeam& owner, Call& call) : Task(owner.team, call), owner_(owner) {}

  // It takes whole teams only, so that members are team ranks.
  static bool fits(const Call& call) {
    if (call.domain != 0 || call.group.size > ShmTeam::max_one_round_ranks) {
      return false;
    }
    if constexpr (Operation == Op::alltoallv) {
      for (Rank member = 0; member < call.group.size; ++member) {
        if (std::max(call.src.block(member).size(), call.dst.block(member).size()) > max_bytes) {
          return false;
        }
      }
    }
    return call.agreed_size <= max_bytes * (gets_blocks ? call.group.size : 1);
  }

  static bool sends(const Call& call) {
    return Operation != Op::bcast || call.root == call.group.rank;
  }

  bool is_reusable() const override { return Operation != Op::alltoallv || fits(call()); }

  // A blocking call writes its cells a moment after its init.
  void prefetch() const override {
    if (call().poll_in_post && sends(call())) {
      for_each_other(
          [&](Rank member) { owner_.connections[member]->sender().prefetch_for_send(); });
    }
  }

  bool close() noexcept override { return !fallback_ || fallback_->close(); }
  void list_awaited(std::vector<Rank>& ranks) const override {
    if (fallback_) {
      fallback_->list_awaited(ranks);
    }
    if (polls_queues_) {
      for_each_source([&](Rank member) {
        if (receiver_of(member).has_no_message()) {
          ranks.push_back(member);
        }
      });
    }
  }

 private:
  static constexpr bool is_alltoall = Operation == Op::alltoall || Operation == Op::alltoallv;
  static constexpr bool reduces = stretto::reduces(Operation);
  static constexpr bool sends_blocks = is_alltoall || Operation == Op::reduce_scatter;
  static constexpr bool gets_blocks = is_alltoall || Operation == Op::allgather;

  Bytes part_for(Rank member) const {
    return sends_blocks ? call().src.block(member) : call().src.whole();
  }
  Bytes place_for(Rank member) const {
    return gets_blocks ? call().dst.block(member) : call().dst.whole();
  }

  Receiver& receiver_of(Rank member) const { return owner_.connections[member]->receiver(); }

  // Each rank starts with its right-hand neighbour.
  template <class Visit>
  void for_each_other(Visit visit) const {
    const Group group = call().group;
    for (Rank member = group.rank;
         (member = member + 1 == group.size ? 0 : member + 1) != group.rank;) {
      visit(member);
    }
  }

  template <class Visit>
  void for_each_source(Visit visit) const {
    if constexpr (Operation != Op::bcast) {
      for_each_other(visit);
    } else if (call().root != call().group.rank) {
      visit(call().root);
    }
  }

  [[gnu::flatten]] Steps run() override {
    const Envelope call_envelope = envelope();
    bool has_sent = true;
    if (sends(call())) {
      for_each_other([&](Rank member) {
        if (!owner_.connections[member]->sender().send_at_once(call_envelope, part_for(member)))
            [[unlikely]] {
          send_by_fallback(member);
          has_sent = false;
        }
      });
    }
    place_own_part();
    draft_success();

    if (!has_sent) [[unlikely]] {
      return finish_by_fallback();
    }
    const bool may_spin = !team().shape().oversubscribed;
    if (finish_from_queues(may_spin && call().poll_in_post ? spin_polls : 0)) [[likely]] {
      return end_as_drafted();
    }
    return may_spin && !call().poll_in_post ? finish_in_progress() : finish_by_fallback();
  }

  // Returns false, having consumed nothing, unless each queue's next message is this call's.
  bool finish_from_queues(int polls_left) {
    const Envelope call_envelope = envelope();
    bool has_all = true;
    for_each_source([&](Rank member) {
      parts_[member] =
          receiver_of(member).peek_next(call_envelope, place_for(member).size(), polls_left);
      has_all = has_all && parts_[member] != nullptr;
    });
    if (has_all) [[likely]] {
      use_parts();
      for_each_source([&](Rank member) { receiver_of(member).drop_next(); });
    }
    return has_all;
  }

  [[gnu::noinline]] Steps finish_in_progress() {
    int calls_left = spin_progress_calls;
    polls_queues_ = true;
    co_await Until([this, &calls_left] {
      bool misses_one = false;
      for_each_source([&](Rank member) { misses_one |= receiver_of(member).has_no_message(); });
      return !misses_one || --calls_left == 0 || was_seen_waiting();
    });
    polls_queues_ = false;
    if (!finish_from_queues(0)) {
      co_await finish_by_fallback();
    }
  }

  void place_own_part() {
    const Rank rank = call().group.rank;
    if constexpr (reduces) {
      parts_[rank] = part_for(rank).data();
    } else if constexpr (gets_blocks) {
      copy_short(place_for(rank).data(), part_for(rank));
    }
  }

  void use_parts() {
    if constexpr (reduces) {
      call().reduction.reduce_last(call().dst.whole(), {parts_.data(), call().group.size},
                                   call().group.size);
    } else if constexpr (Operation != Op::barrier) {
      for_each_source([&](Rank member) {
        copy_short(place_for(member).data(), {parts_[member], place_for(member).size()});
      });
    }
  }

  Channel& fallback_channel() {
    if (!fallback_) {
      fallback_ = std::make_unique<PooledChannel>(owner_.wire, team(), call().group);
    }
    fallback_->begin(envelope());
    return *fallback_;
  }

  // From a copy, since a call in place overwrites the original before the send has ended.
  [[gnu::noinline]] void send_by_fallback(Rank member) {
    const Bytes saved = fallback_channel().scratch(part_for(member).size());
    copy(saved, part_for(member));
    fallback_channel().send(member, saved);
  }

  [[gnu::noinline]] Steps finish_by_fallback() {
    Channel& channel = fallback_channel();
    if (call().accepts_shorter) {
      channel.accept_shorter(call().unfilled);
      for_each_source([&](Rank member) { channel.receive(member, place_for(member)); });
    } else {
      for_each_source(
          [&](Rank member) { channel.borrow(member, place_for(member).size(), parts_[member]); });
      co_await channel.arrivals();
      use_parts();
    }
    co_await channel.wait();
  }

  const ShmTeam& owner_;
  std::unique_ptr<PooledChannel> fallback_;
  bool polls_queues_ = false;
  std::array<const std::byte*, ShmTeam::max_one_round_ranks> parts_;
};

struct OneRoundAlgorithm : ChannelAlgorithm {
  std::unique_ptr<Task> (*make_task)(ShmTeam& owner, const Algorithm& algorithm, Call& call);
};

template <Op Operation>
std::unique_ptr<Task> make_task(ShmTeam& owner, const Algorithm& algorithm, Call& call) {
  if (!OneRoundTask<Operation>::fits(call)) {
    return owner.ChannelTeam::make_task(algorithm, call);
  }
  auto task = std::make_unique<OneRoundTask<Operation>>(owner, call);
  task->prefetch();
  return task;
}

template <Op Operation>
constexpr OneRoundAlgorithm entry(AlgorithmBody otherwise) {
  return {{{.op = Operation, .name = "one_round", .summary = "short messages, read where they lie"},
           otherwise},
          make_task<Operation>};
}

// Ranks of an alltoallv may differ in whether it fits. They send the same messages either way.
constexpr std::array catalogue{entry<Op::allgather>(allgather_linear),
                               entry<Op::allreduce>(allreduce_direct),
                               entry<Op::alltoall>(alltoall_pairwise),
                               entry<Op::alltoallv>(alltoall_pairwise),
                               entry<Op::barrier>(barrier_knomial),
                               entry<Op::bcast>(bcast_knomial),
                               entry<Op::reduce_scatter>(reduce_scatter_direct)};

bool in_catalogue(const Algorithm& algorithm) {
  const std::less_equal<const Algorithm*> in_order;
  return in_order(&catalogue.front(), &algorithm) && in_order(&algorithm, &catalogue.back());
}

}  // namespace

std::vector<const Algorithm*> one_round_algorithms() {
  std::vector<const Algorithm*> algorithms;
  algorithms.reserve(catalogue.size());
  for (const Algorithm& algorithm : catalogue) {
    algorithms.push_back(&algorithm);
  }
  return algorithms;
}

ShmTeam::ShmTeam(Team& team, ShmWire& wire, const Tuning& tuning)
    : ChannelTeam(team, wire, tuning), team(team), wire(wire) {
  for (Rank rank = 0; rank < team.size() && team.size() <= connections.size(); ++rank) {
    connections[rank] = team.peer(rank).index == 0 ? nullptr : &wire.connection_to(team.peer(rank));
  }
}

void ShmTeam::on_loss(Rank rank) noexcept { wire.release_once_gone(team.peer(rank)); }

std::unique_ptr<Task> ShmTeam::make_task(const Algorithm& algorithm, Call& call) {
  return in_catalogue(algorithm)
             ? static_cast<const OneRoundAlgorithm&>(algorithm).make_task(*this, algorithm, call)
             : ChannelTeam::make_task(algorithm, call);
}

}  // namespace stretto::shm
