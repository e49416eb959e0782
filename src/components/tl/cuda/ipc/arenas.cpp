#include "components/tl/cuda/ipc/arenas.h"

#include <algorithm>
#include <atomic>

#include "component/context.h"

namespace stretto::gpu {
namespace {

constexpr std::size_t min_small_window_bytes = 2 * mib;

// How many whole windows this process holds only for collectives.
std::atomic<std::uint64_t> counted_windows = 0;

std::array<std::size_t, workspace_parts + 1> lay_out(Rank ranks, const Settings& settings,
                                                     std::size_t page) {
  const std::size_t window = window_offset(ranks);
  const std::size_t small_end =
      round_up(window + std::min(settings.window_bytes, min_small_window_bytes), page);
  const std::size_t rings = round_up(window + settings.window_bytes, page);
  const std::size_t buffers = rings + round_up(settings.ring_bytes, page);
  return {0, small_end, rings, buffers, buffers + round_up(settings.send_buffer_bytes, page)};
}

}  // namespace

// Twice the GPU's memory leaves room for the gaps that freed slabs leave.
Arenas::Arenas(Team& team, Device& device, IpcHandleExchange& ipc, const Settings& settings,
               const Logger& log)
    : team_(team),
      device_(device),
      ipc_(ipc),
      settings_(settings),
      log_(log),
      bounds_(lay_out(team.size(), settings, page_bytes(device.ordinal()))),
      stride_(round_up(2 * device.memory_bytes(), page_bytes(device.ordinal()))),
      range_(device.ordinal(), team.size() * stride_),
      advertised_(device.take_pinned(sizeof(Advertised))) {
  for (State& state : states_) {
    state.accepted = state.mapped = only_rank(team.rank());
  }
  make_signal_pad();
}

Arenas::~Arenas() { counted_windows -= window_is_counted_ ? 1 : 0; }

std::size_t Arenas::bytes_of(WorkspacePart part) const {
  return bounds_[static_cast<std::size_t>(part) + 1] - start_of(part);
}

std::size_t Arenas::workspace_bytes() const {
  std::size_t bytes = 0;
  for (std::size_t part = 0; part < workspace_parts; ++part) {
    bytes += states_[part].memory ? bounds_[part + 1] - bounds_[part] : 0;
  }
  return bytes;
}

std::uint32_t Arenas::half_window_bytes(WorkspacePart part) const {
  const std::size_t room = start_of(part) + bytes_of(part) - window_offset(team_.size());
  return std::min(room, settings_.window_bytes) / 2 / line_bytes * line_bytes;
}

void Arenas::allocate(WorkspacePart part) {
  if (!state_of(part).memory && bytes_of(part) != 0) {
    const std::size_t offset = team_.rank() * stride_ + start_of(part);
    range_.create(offset, bytes_of(part));
    state_of(part).memory = std::make_shared<Descriptor>(range_.share(offset));
  }
}

void Arenas::make_signal_pad() {
  team_.context().device_memory().with_room([this] { allocate(WorkspacePart::signal_pad); });
  advertised() = {};
  clear_signal_pad(team_.rank());
}

void Arenas::clear_signal_pad(Rank owner) {
  check(cudaMemsetAsync(base() + owner * stride_, 0, window_offset(team_.size()),
                        device_.side_stream()),
        "clearing a signal pad");
  check(cudaStreamSynchronize(device_.side_stream()), "clearing a signal pad");
}

void Arenas::leave_out(Rank peer) {
  left_out_ |= only_rank(peer);
  if (State& pads = state_of(WorkspacePart::signal_pad); (pads.mapped & only_rank(peer)) == 0) {
    team_.context().device_memory().with_room(
        [&] { range_.create(peer * stride_, bytes_of(WorkspacePart::signal_pad)); });
    pads.mapped |= only_rank(peer);
    clear_signal_pad(peer);
  }
}

void Arenas::start_over(Epoch first) {
  check(cudaStreamSynchronize(device_.side_stream()), "advertising GPU memory");
  const RankSet self = only_rank(team_.rank());
  for (const WorkspacePart part : {WorkspacePart::signal_pad, WorkspacePart::window}) {
    State& state = state_of(part);
    for (Rank peer = 0; peer < team_.size(); ++peer) {
      if ((state.mapped & ~self & only_rank(peer)) != 0) {
        unmap_for_peer(peer, start_of(part));
      }
    }
    state = {.memory = state.memory, .accepted = self, .mapped = self};
  }
  left_out_ = 0;
  if (std::exchange(state_of(WorkspacePart::signal_pad).memory, nullptr)) {
    range_.unmap(team_.rank() * stride_);
  }
  make_signal_pad();

  // Every block counts as arrived, so that the RECEIVE of an earlier SEND does not wait.
  const std::vector arrivals(sizeof(SignalPad::arrivals) / sizeof first.barriers, first.barriers);
  publish(offsetof(SignalPad, epoch), stretto::bytes_of(first));
  publish(offsetof(SignalPad, arrivals), std::as_bytes(std::span(arrivals)));
  check(cudaStreamSynchronize(device_.side_stream()), "setting a signal pad's epoch");
}

void Arenas::export_to(WorkspacePart part, Rank peer) {
  allocate(part);
  State& state = state_of(part);
  if (state.memory && peer != team_.rank() && !team_.has_lost(peer) &&
      (state.exported & only_rank(peer)) == 0) {
    state.exported |= only_rank(peer);
    ipc_.send(team_, peer,
              {.kind = IpcMessage::Kind::map,
               .subject = start_of(part),
               .bytes = bytes_of(part),
               .gpu = device_.uuid()},
              state.memory);
  }
}

void Arenas::export_to_all(WorkspacePart part) {
  for (Rank distance = 0; distance < team_.size(); ++distance) {
    export_to(part, (team_.rank() + distance) % team_.size());
  }
}

void Arenas::handle_message(const IpcMessage& message, const Descriptor& memory, bool reachable) {
  const auto part = static_cast<WorkspacePart>(std::ranges::upper_bound(bounds_, message.subject) -
                                               bounds_.begin() - 1);
  State& state = state_of(part);
  if (message.kind != IpcMessage::Kind::map) {
    (message.kind == IpcMessage::Kind::mapped ? state.accepted : state.refused) |=
        only_rank(message.sender);
    return;
  }
  const bool mapped = reachable && map_for_peer(message, memory);
  (mapped ? state.mapped : state.refused) |= only_rank(message.sender);
  export_in_return(part, message.sender);
  ipc_.send(team_, message.sender,
            {mapped ? IpcMessage::Kind::mapped : IpcMessage::Kind::refused, message.subject});
}

// If this fails, the rank tries again in its own first call that needs the part.
void Arenas::export_in_return(WorkspacePart part, Rank peer) {
  try {
    if (part != WorkspacePart::window) {
      export_to(part, peer);
    } else if (may_have_window()) {
      export_to_all(part);
    }
  } catch (const Error& error) {
    counted_windows -=
        !state_of(WorkspacePart::window).memory && std::exchange(window_is_counted_, false);
    log_.info("{}", error.what());
  }
}

bool Arenas::may_have_window() {
  if (state_of(WorkspacePart::window).memory || bytes_of(WorkspacePart::window) == 0) {
    return true;
  }
  window_is_counted_ = counted_windows++ < settings_.windows;
  counted_windows -= window_is_counted_ ? 0 : 1;
  return window_is_counted_;
}

void Arenas::require_window() {
  export_to_all(WorkspacePart::window);
  counted_windows -= std::exchange(window_is_counted_, false) ? 1 : 0;
}

void Arenas::progress() {
  if (std::exchange(wants_window_, false)) {
    export_in_return(WorkspacePart::window, team_.rank());
  }
  if (advertised().has_whole_window == 0 && state_of(WorkspacePart::window).memory &&
      shares_with_all(WorkspacePart::window)) {
    log_.debug("the team has its whole window");
    advertised().has_whole_window = 1;
    publish();
  }
}

bool Arenas::map_for_peer(const IpcMessage& request, const Descriptor& memory) {
  try {
    require(request.subject + request.bytes <= stride_, "it has more than this GPU's {} bytes",
            device_.memory_bytes());
    range_.map(memory, request.sender * stride_ + request.subject, request.bytes);
    return true;
  } catch (const Error& error) {
    log_.warn("cannot map GPU memory of {}: {}", team_.describe(request.sender), error.what());
    return false;
  }
}

std::optional<bool> Arenas::shares_with(WorkspacePart part, Rank peer) const {
  const State& state = state_of(part);
  if (bytes_of(part) == 0 || (state.accepted & state.mapped & only_rank(peer)) != 0) {
    return true;
  }
  return (state.refused & only_rank(peer)) != 0 ? std::optional(false) : std::nullopt;
}

bool Arenas::shares_with_all(WorkspacePart part) const {
  const State& state = state_of(part);
  return bytes_of(part) == 0 ||
         ((state.accepted & state.mapped) | left_out_) == all_ranks(team_.size());
}

void Arenas::advertise_slabs(std::uint64_t count) {
  if (std::exchange(advertised().slabs, count) != count) {
    publish();
  }
}

void Arenas::publish() {
  publish(offsetof(SignalPad, advertised), std::as_bytes(std::span(&advertised(), 1)));
}

// Kernels read this at run time, so graphs that were captured earlier benefit too.
void Arenas::publish(std::size_t offset, ConstBytes bytes) {
  check(cudaMemcpyAsync(base() + team_.rank() * stride_ + offset, bytes.data(), bytes.size(),
                        cudaMemcpyHostToDevice, device_.side_stream()),
        "advertising GPU memory");
}

}  // namespace stretto::gpu
