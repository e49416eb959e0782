#include "components/tl/cuda/binding.h"

#include <algorithm>
#include <atomic>

#include "components/tl/cuda/kernel_task.h"
#include "components/tl/cuda/watchdog.h"
#include "core/context.h"
#include "core/faults/fail_stop.h"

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
      slabs_(team, device, arenas_, postbox, log),
      exports_(team, device, postbox, settings.mappings, log),
      imports_(team, device, postbox, log),
      pairs_(team.size()),
      status_(device.take_pinned(sizeof(Status))),
      machine_(settings.links.empty() ? Machine::discover()
                                      : Machine::described(settings.links, whole_.size())),
      links_(team.size(), Link::same_gpu),
      exited_at_(team.size()) {
  status() = {};
  postbox_.add_reader(team_.key(), *this);
  start_watching(*this);
}

Binding::~Binding() {
  if (has_failed()) {
    abort();
  }
  await_replays();
  abort();
  cudaStreamSynchronize(device_.side_stream());
  device_.launcher().await_latest();
  postbox_.close(team_);
  // A masked rank's kernel may still be storing here.
  for (Rank peer = 0; peer < team_.size() && shares_buffers(); ++peer) {
    if (peer != team_.rank() && !team_.has_lost(peer)) {
      postbox_.send(team_, peer, {.kind = Note::Kind::leave});
    }
  }
  stop_watching(*this);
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
  const auto file = std::make_shared<Descriptor>(
      Descriptor::anonymous_file("stretto-signboard", Signboard::bytes_for(team_.size())));
  postbox_.send_to_others(team_, {.kind = Note::Kind::signboard}, file);
  open_signboard(*file);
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

Way Binding::find_way(ConstBytes buffer, std::optional<std::uint64_t> ticket, Exposure& exposure) {
  return team_.context().heap().locate(buffer)
             ? slabs_.expose(buffer.data(), exposure)
             : exports_.expose(buffer, ticket, finished_ticket(), exposure);
}

bool Binding::is_mapping(ConstBytes buffer) {
  const PrimaryContext::Entered entered(device_.context());
  Exposure exposure;
  return find_way(buffer, std::nullopt, exposure) == Way::not_yet;
}

Exposure Binding::expose(ConstBytes buffer, std::string_view role, std::uint64_t ticket) {
  if (buffer.empty()) {
    return {.needed_slabs = 0};
  }
  Exposure exposure;
  const Way way = find_way(buffer, ticket, exposure);
  log_.debug("{} {}", role, describe(way));
  if (way != Way::direct && way != Way::not_yet) {
    expect_staging(buffer.size());
  }
  return exposure;
}

void Binding::expect_staging(std::size_t bytes) {
  if (bytes > arenas_.half_window_bytes(Part::mailbox) && team_.size() > 1) {
    arenas_.wish_for_window();
  }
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
          .window_offset = window_offset(team_.size()),
          .half_window_bytes = arenas_.half_window_bytes(Part::window),
          .status = &status(),
          .mapped_ranks = arenas_.mapped_ranks(),
          .patience_ns = static_cast<std::uint64_t>(1e9 * std::min(seconds, longest_seconds)),
          .rank = team_.rank(),
          .ranks = team_.size(),
          .signature = call.signature,
          .tile_bytes = tile_bytes(),
          .bulk_copies = device_.is_hopper() && worst_link_ <= Link::nvlink,
          .halts = halts(call),
          .halts_at_faulty_plan = is_on_stream(call) && !handles_failures(team_.context())};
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
      [[fallthrough]];
    case Note::Kind::mapped:
    case Note::Kind::refused:
    case Note::Kind::unmap:
    case Note::Kind::unmapped:
      return note.subject < arenas_.slabs_offset()
                 ? arenas_.read(note, memory, links_[note.sender] != Link::none)
                 : slabs_.read(note, memory);
    case Note::Kind::open:
    case Note::Kind::close:
      return imports_.read(note);
    case Note::Kind::opened:
    case Note::Kind::closed:
    case Note::Kind::delayed:
      return exports_.read(note);
    case Note::Kind::leave:
      imports_.close_all_of(note.sender);
      return slabs_.unmap_all_of(note.sender);
    case Note::Kind::signboard:
      return open_signboard(memory);
  }
}

// After a failure a peer's kernel may still be reading, so its mappings stay as they are.
bool Binding::shares_buffers() const {
  return !has_failed() && arenas_.shares_with_all(Part::mailbox);
}

void Binding::tend() {
  report_faults();
  graph_resources_.drop_unused();
  // The program may never look at the requests of its last kernels.
  if (ReleaseQueue::has_jobs()) {
    lift_holds();
  }
  tend_buffers(team_.context().on_progress_thread());
}

void Binding::lift_holds() {
  for (OpenKernel* open = open_kernels_.front(); open != nullptr;) {
    std::exchange(open, open->next)->task.has_ended();
  }
}

void Binding::unmap_freed_memory() { tend_buffers(true); }

void Binding::tend_buffers(bool thoroughly) {
  if (shares_buffers()) {
    const PrimaryContext::Entered entered(device_.context());
    arenas_.tend();
    slabs_.follow_heap(/*may_withdraw=*/true);
    exports_.tend(finished_ticket(), thoroughly);
    imports_.tend();
  }
}

bool Binding::awaits_unmapping() const {
  return shares_buffers() &&
         (slabs_.awaits_unmapping() || (exports_.awaits_unmapping() && !team_.is_troubled()));
}

}  // namespace stretto::gpu
