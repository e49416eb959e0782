#include "staging/staging_selector.h"

#include "config/core_settings.h"
#include "staging/bounce_buffers.h"
#include "staging/tasks.h"

namespace stretto {
namespace {

// Where kinds mix, shorter calls are staged with no round, so that those on the host pay nothing.
constexpr std::uint64_t least_size_for_a_round = 64 * kib;

bool is_collective(Op op) { return static_cast<std::size_t>(op) < collective_count; }

bool can_stage(const Call& call) {
  return is_collective(call.op) &&
         (call.memory == MemoryKind::cuda || call.memory == MemoryKind::cuda_managed);
}

// A lone logical term still becomes 0 or 1.
bool is_mere_copy(const Call& call) {
  const ucc_reduction_op_t op = call.reduction.op();
  return op != UCC_OP_LAND && op != UCC_OP_LOR && op != UCC_OP_LXOR && !call.conversion;
}

// Decides which of a team's collectives are staged through pinned host memory.
//
// A staged call runs as the host call that it would be on pinned copies, so its peers' buffers may
// be anywhere. Only if it runs in chunks must they follow.
class StagingSelector final : public Staging {
 public:
  explicit StagingSelector(CoreTeam& team)
      : team_(team),
        mixing_(team.context().memory_mixing()),
        chunk_bytes_(team.context().config().get(settings::staging_chunk)),
        rounds_(team) {}

  [[gnu::noinline]] std::unique_ptr<Task> make_task(std::unique_ptr<Call> call,
                                                    bool kind_is_known) override {
    std::unique_ptr<Task> task;
    if (must_agree_on_kind(*call)) {
      task = begin_round(*call, kind_is_known);
    } else if (may_hide_kind(call->op) && !kind_is_known) {
      task = make_staged(*call);  // It copies nothing, but can follow a stream as its peers' do.
    } else if (mixing_ != MemoryMixing::never || (may_hide_kind(call->op) && !has_rounds(*call))) {
      // Where no round can tell an idle rank, it uses the host's protocol.
      task = stage(*call);
    }
    return task ? team_.adopt(std::move(task), std::move(call)) : team_.make_task(std::move(call));
  }

  std::unique_ptr<Task> stage(Call& call) override {
    if (can_stage(call)) {
      return make_staged(call);
    }
    if (mixing_ == MemoryMixing::never || call.memory != MemoryKind::host ||
        !is_collective(call.op)) {
      return nullptr;
    }
    const Chunks chunks = chunks_of(call);
    return chunks.count() > 1 ? make_staged_task(team_, call, chunks) : nullptr;
  }

  void note_capture(const Call& call) override {
    if (mixing_ == MemoryMixing::never && !call.moves_nothing && must_agree_on_kind(call)) {
      rounds_.end_for_good();
    }
  }

 private:
  // Between nodes a round would cost an MPI's host calls a message to every rank.
  bool has_rounds(const Call& call) const {
    return call.domain == 0 && (team_.shape().nodes == 1 || !team_.context().caller().is_mpi());
  }

  // Only a transport of the device's own has a protocol that differs from the host's.
  bool must_agree_on_kind(const Call& call) const {
    const bool may_differ = may_hide_kind(call.op) ? mixing_ != MemoryMixing::by_staging
                                                   : call.agreed_size >= least_size_for_a_round &&
                                                         mixing_ == MemoryMixing::by_agreement;
    return may_differ && has_rounds(call) && team_.size() > 1 &&
           !team_.selection()
                .scores()
                .candidates(call.op, MemoryKind::cuda, call.agreed_size)
                .empty();
  }

  // Null if this rank can run the call as it is, without waiting for the round.
  std::unique_ptr<Task> begin_round(Call& call, bool kind_is_known) {
    const bool mixes = mixing_ == MemoryMixing::by_agreement;
    const bool needs_host = mixes && kind_is_known && has_host_buffer(call);
    std::shared_ptr<KindRound> round = rounds_.begin(call, needs_host);
    if (needs_host) {
      return stage(call);
    }
    return kind_is_known && !mixes ? nullptr
                                   : make_undecided_task(team_, call, rounds_, std::move(round));
  }

  bool has_host_buffer(const Call& call) const {
    const auto is_on_host = [this](const std::vector<Bytes>& runs) {
      return !runs.empty() && team_.context().classify(runs[0].data()) == MemoryKind::host;
    };
    return call.memory == MemoryKind::host || is_on_host(inputs_of(call)) ||
           is_on_host(outputs_of(call));
  }

  // Where kinds mix, host calls would need a round to learn that a v-collective runs in chunks, and
  // a rank on a machine without GPUs has no such layer.
  Chunks chunks_of(const Call& call) const {
    const bool mixes = mixing_ != MemoryMixing::never;
    if (call.group.size == 1 || call.accepts_shorter || (mixes && may_hide_kind(call.op))) {
      return {};
    }
    const Chunks chunks(call, chunk_bytes_);
    for (Rank member = 0; mixes && chunks.count() > 1 && member < call.group.size; ++member) {
      if (!team_.peer(call.group.team_rank(member)).address(staging_section)) {
        return {};
      }
    }
    return chunks;
  }

  std::unique_ptr<Task> make_staged(Call& call) const {
    const bool stays_on_device = team_.size() == 1 && is_mere_copy(call);
    if (!team_.is_subteam() && call.memory != MemoryKind::host) {
      team_.core_context().trace().info(
          "{}: {} memory is {}", name_of(call.op), name_of(call.memory),
          stays_on_device ? "copied on its device" : "staged through pinned host memory");
    }
    return stays_on_device ? make_device_copy_task(team_, call)
                           : make_staged_task(team_, call, chunks_of(call));
  }

  CoreTeam& team_;
  MemoryMixing mixing_;
  std::size_t chunk_bytes_;
  KindRounds rounds_;
};

}  // namespace

std::unique_ptr<Staging> make_staging_selector(CoreTeam& team) {
  return std::make_unique<StagingSelector>(team);
}

}  // namespace stretto
