#include "components/tl/cuda/binding.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "base/clock.h"
#include "base/process.h"
#include "core/context.h"

namespace stretto::gpu {
namespace {

// Kernels number the ranks of their own node from zero.
Rank rank_in(const Team& whole, Rank named) {
  const Grouping& nodes = whole.nodes();
  return named >= far_rank(0) ? named - far_rank(0)
                              : nodes.members(nodes.group_of(whole.rank()))[named];
}

Error describe(Failure failure, const Team& team) {
  const std::string witness = team.describe(rank_in(team, failure.witness));
  const std::string culprit = team.describe(rank_in(team, failure.culprit));
  switch (failure.cause) {
    case Cause::timed_out:
      return {UCC_ERR_TIMED_OUT,
              fmt::format("the GPU of {} timed out waiting for {}", witness, culprit)};
    case Cause::mismatch:
      return {UCC_ERR_INVALID_PARAM,
              fmt::format("{} and {} made different calls: the operation, the handle, or an "
                          "argument that must be equal on all ranks differs",
                          witness, culprit)};
    case Cause::no_buffer:
      return {UCC_ERR_INVALID_PARAM,
              fmt::format("{} has rows, but passed NULL for a buffer that holds them", culprit)};
    case Cause::masked:
      return {UCC_ERR_NO_MESSAGE, fmt::format("{} has masked {}", witness, culprit)};
    case Cause::no_lane:
      return {UCC_ERR_INVALID_PARAM,
              fmt::format("{} made a call while three were sent and not yet received", culprit)};
    default:
      return {UCC_ERR_NO_MESSAGE,
              fmt::format("{} abandoned a call that was waiting for {}", witness, culprit)};
  }
}

}  // namespace

Binding::Binding(Team& team, Device& device, Postbox& postbox, const Settings& settings,
                 const Logger& log, Team* whole)
    : team_(team),
      whole_(whole != nullptr ? *whole : team),
      device_(device),
      postbox_(postbox),
      settings_(settings),
      log_(log),
      arenas_(team, device, postbox, settings, log),
      exports_(team, device, postbox, settings.mappings, log),
      imports_(team, postbox, log),
      pairs_(team.size()),
      status_(device.pinned_memory().take(sizeof(Status))),
      machine_(settings.links.empty() ? Machine::discover()
                                      : Machine::described(settings.links, whole_.size())),
      links_(team.size(), Link::same_gpu) {
  status() = {};
  postbox_.add_reader(team_.key(), *this);
  team_.context().start_progress_thread();
}

Binding::~Binding() {
  postbox_.close(team_);
  abort();
  cudaStreamSynchronize(device_.side_stream());
  device_.launcher().await_latest();
}

void Binding::meet(const Note& offer) {
  const Rank peer = offer.sender;
  const Link link = settings_.links.empty()
                        ? machine_.link(device_.ordinal(), machine_.find(offer.gpu))
                        : machine_.link(rank_in(whole_, team_.rank()), rank_in(whole_, peer));
  log_.debug("rank {} is reached through {}", peer, name_of(link));
  links_[peer] = link;
  worst_link_ = std::max(worst_link_, link);
  ranks_on_gpu_ += is_same(offer.gpu, device_.uuid()) ? 1 : 0;
}

void Binding::offer_signboard() {
  signboard_file_ =
      Descriptor::anonymous_file("stretto-signboard", Signboard::bytes_for(team_.size()));
  postbox_.send_to_others(team_, {.kind = Note::Kind::signboard}, signboard_file_.get());
  open_signboard(signboard_file_);
}

void Binding::open_signboard(const Descriptor& file) {
  heard_of_signboard_ = true;
  try {
    signboard_ = std::make_unique<Signboard>(team_, file);
  } catch (const Error& error) {
    log_.warn("copy_engine cannot be used: {}", error.what());
  }
}

std::uint64_t Binding::finished_ticket() const {
  return std::atomic_ref(status().finished_ticket).load(std::memory_order_acquire);
}

Exposure Binding::expose(ConstBytes buffer, Access access, std::uint64_t ticket) {
  if (buffer.empty()) {
    return {.needed_bytes = 0};
  }
  Exposure exposure;
  const Way way = team_.context().heap().locate(buffer)
                      ? arenas_.expose(buffer.data(), access, exposure)
                      : exports_.expose(buffer, ticket, finished_ticket(), exposure);
  log_.debug("{} {}", access == Access::load ? "source" : "destination", describe(way));
  return exposure;
}

std::uint32_t Binding::tile_bytes() const {
  const std::uint32_t each =
      (device_.shared_bytes() - bytes_after_tiles(team_.size())) / mover_warps;
  return each / line_bytes * line_bytes;
}

Fabric Binding::fabric_for(const Call& call) const {
  constexpr double longest_seconds = 1e9;
  const double seconds = call.timeout_seconds > 0 ? call.timeout_seconds : settings_.wait_seconds;
  return {.arenas = arenas_.base(),
          .arena_stride = arenas_.stride(),
          .half_window_bytes = settings_.window_bytes / 2 / line_bytes * line_bytes,
          .status = &status(),
          .mapped_ranks = arenas_.mapped_ranks(),
          .patience_ns = static_cast<std::uint64_t>(1e9 * std::min(seconds, longest_seconds)),
          .rank = team_.rank(),
          .ranks = team_.size(),
          .signature = call.signature,
          .tile_bytes = tile_bytes(),
          .bulk_copies = device_.is_hopper() && worst_link_ <= Link::nvlink};
}

LaunchShape Binding::mover_shape(std::uint32_t blocks) const {
  return {blocks, mover_threads, mover_warps * tile_bytes() + bytes_after_tiles(team_.size())};
}

std::uint32_t Binding::blocks_for(std::uint32_t sm_budget) const {
  const std::uint32_t share = std::clamp(device_.sm_count() / ranks_on_gpu_, 1U, most_blocks);
  return std::min<std::uint64_t>(sm_budget != 0 ? sm_budget : settings_.sm_budget, share);
}

bool Binding::may_start_early() const {
  const std::uint32_t held_by_others = (ranks_on_gpu_ - 1) * (blocks_for(most_blocks) + 1);
  return device_.is_hopper() && held_by_others < device_.sm_count();
}

void Binding::abort() {
  std::atomic_ref(status().abort).store(1);
  if (signboard_) {
    signboard_->release();
  }
  if (aborted_at_ == 0) {
    aborted_at_ = now();
  }
  if (team_.failure() != nullptr) {
    arenas_.retire_offered();
  }
}

bool Binding::has_settled() const {
  constexpr double grace_seconds = 0.1;
  return aborted_at_ == 0 || now() > aborted_at_ + grace_seconds;
}

void Binding::lose(Rank rank) {
  std::atomic_ref(status().lost[rank]).store(1);
  arenas_.retire_offered();
}

bool Binding::has_failed() const {
  return std::atomic_ref(status().failure).load() != 0 || team_.failure() != nullptr;
}

std::optional<Error> Binding::failure() const {
  const std::uint32_t word = std::atomic_ref(status().failure).load();
  if (word != 0) {
    return describe(std::bit_cast<Failure>(word), whole_);
  }
  return signboard_ ? signboard_->failure(settings_.wait_seconds) : std::nullopt;
}

void Binding::list_awaited(std::vector<Rank>& ranks) const {
  if (const auto late = signboard_ ? signboard_->first_awaited() : std::nullopt) {
    ranks.push_back(*late);
  }
  for (Rank peer = 0; peer < std::size(status().awaited); ++peer) {
    if (std::atomic_ref(status().awaited[peer]).load() != 0) {
      ranks.push_back(rank_in(whole_, peer));
    }
  }
}

// A process that leaves in good order fails no team, and its last signal may still be on its way.
// So a rank is lost only if it is both gone and awaited at two looks in a row.
void Binding::look_for_departed() {
  constexpr double seconds_between_looks = 0.15;
  if (now() < next_look_) {
    return;
  }
  next_look_ = now() + seconds_between_looks;
  const std::vector<Rank> earlier = std::exchange(departed_, {});
  list_awaited(departed_);
  std::erase_if(departed_, [&](Rank rank) {
    const Location& there = whole_.peer(rank).location;
    return there.node != team_.context().self().location.node || whole_.has_lost(rank) ||
           !has_exited(there.pid);
  });
  for (const Rank rank : departed_) {
    if (std::count(earlier.begin(), earlier.end(), rank) != 0) {
      whole_.lose(rank, "it exited while a GPU was waiting for it");
    }
  }
}

void Binding::report_faults() {
  for (Rank named = 0; whole_.outlives_losses() && named < std::size(status().lost); ++named) {
    if (std::atomic_ref(status().lost[named]).load() != 0 &&
        !whole_.has_lost(rank_in(whole_, named))) {
      whole_.lose(rank_in(whole_, named), "a kernel waited too long for it");
    }
  }
  if (team_.failure() != nullptr) {
    abort();
    return;
  }
  look_for_departed();
  if (const std::optional<Error> error = failure()) {
    const auto word = std::atomic_ref(status().failure).load();
    if (std::bit_cast<Failure>(word).cause == Cause::masked) {
      team_.lose(team_.rank(), error->what());
    }
    team_.fail(*error);
  }
}

void Binding::read(const Note& note, const Descriptor& memory) {
  const PrimaryContext::Entered entered(device_.context());
  switch (note.kind) {
    case Note::Kind::offer:
      if (note.subject == 0) {
        meet(note);
      }
      return arenas_.take_offer(note, memory, links_[note.sender] != Link::none);
    case Note::Kind::mapped:
    case Note::Kind::refused:
      return arenas_.take_answer(note);
    case Note::Kind::open:
    case Note::Kind::close:
      return imports_.read(note);
    case Note::Kind::opened:
    case Note::Kind::closed:
      return exports_.read(note);
    case Note::Kind::signboard:
      return open_signboard(memory);
  }
}

void Binding::tend() {
  report_faults();
  if (team_.failure() == nullptr && arenas_.workspace_is_shared()) {
    const PrimaryContext::Entered entered(device_.context());
    arenas_.offer_new_regions();
    exports_.tend(finished_ticket());
    imports_.close_if_idle();
  }
}

}  // namespace stretto::gpu
