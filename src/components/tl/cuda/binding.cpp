#include "components/tl/cuda/binding.h"

#include <algorithm>
#include <atomic>

#include "core/context.h"

namespace stretto::gpu {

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

// Kernels number the ranks of their own node from zero.
Rank Binding::in_whole(Rank named) const {
  const Grouping& nodes = whole_.nodes();
  return named >= far_rank(0) ? named - far_rank(0)
                              : nodes.members(nodes.group_of(whole_.rank()))[named];
}

void Binding::meet(const Note& offer) {
  const Rank peer = offer.sender;
  const Link link = settings_.links.empty()
                        ? machine_.link(device_.ordinal(), machine_.find(offer.gpu))
                        : machine_.link(in_whole(team_.rank()), in_whole(peer));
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

void Binding::before_post(cudaStream_t stream) {
  const bool is_captured = capture_of(stream).has_value();
  has_captured_ = has_captured_ || is_captured;
  is_attended_ = true;
  imports_.close_before_post(stream, is_captured);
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
