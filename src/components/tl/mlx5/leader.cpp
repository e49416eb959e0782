#include "components/tl/mlx5/leader.h"

#include "base/clock.h"
#include "core/context.h"

namespace stretto::mlx5 {
namespace {

std::size_t wanted_chunks(const Geometry& geometry, const Device& device,
                          const Settings& settings) {
  const bool transposes =
      settings.transpose && Plan::transposing(geometry, 1, device.capabilities.transpose);
  return transposes ? settings.chunks : 0;
}

}  // namespace

Leader::Leader(const Team& team, const Geometry& geometry, const Device& device,
               const Settings& settings, ibv_mtu mtu)
    : team_(team),
      device_(device),
      settings_(settings),
      nodes_(geometry.nodes()),
      own_node_(team.nodes().group_of(team.rank())),
      signals_(device, settings, nodes_, own_node_, team.context().counter_start()),
      chunks_(device, settings.chunk_bytes, wanted_chunks(geometry, device, settings)),
      links_(device, settings, {nodes_, own_node_, mtu, team.key()}),
      peers_(nodes_) {
  const Rank ranks = geometry.size(own_node_);
  for (std::size_t slot = 0; slot < settings.slots; ++slot) {
    slots_.push_back({{device, settings, ranks, false}, {device, settings, ranks, true}});
  }
  peers_[own_node_] = address_for(own_node_);
}

Leader::Address Leader::address_for(Rank node) const {
  Address address{links_.address_for(node), signals_.address()};
  std::ranges::transform(slots_, address.receive_keys.begin(),
                         [](const Slot& slot) { return slot.receive.key.place(); });
  return address;
}

void Leader::connect(Rank node, const Address& address) {
  links_.connect(node, address.link);
  peers_[node] = address;
}

Steps Leader::start_counters() {
  co_await add_to_trial_counter();
  signals_.start_counters();
  if (signals_.nic_waits()) {
    co_await test_wait();
  }
}

Steps Leader::add_to_trial_counter() {
  const Link& loopback = links_.to(own_node_);
  const Receipt added = loopback.post(signals_.trial_addition().signalled());
  loopback.queue->ring();
  co_await Until([&] { return poll(), added.done(); });
}

// The trial counter is at 1. A wait for 4 must outlast two additions, with time between them in
// which to end wrongly, and must end after the third.
Steps Leader::test_wait() {
  constexpr double pause_seconds = 1e-3;
  const Link& waits = links_.for_waits();
  const Receipt waited = waits.post(signals_.trial_wait(4).signalled());
  waits.queue->ring();
  co_await add_to_trial_counter();
  const double pause_end = now() + pause_seconds;
  co_await Until([&] { return now() >= pause_end; });
  co_await add_to_trial_counter();
  if (waited.done()) {
    fail(UCC_ERR_NO_MESSAGE,
         "{} ended a wait before its counter was full; UCC_TL_MLX5_WAIT_ON_DATA=n avoids waits",
         device_.name);
  }
  co_await add_to_trial_counter();
  co_await Until([&] { return poll(), waited.done(); });
}

TransposeLimits Leader::transpose_limits() const {
  TransposeLimits limits = device_.capabilities.transpose;
  limits.bytes = std::min<std::size_t>(limits.bytes, settings_.chunk_bytes);
  return chunks_.count() != 0 ? limits : TransposeLimits{};
}

std::string Leader::describe() const {
  return fmt::format("{} by {}, with {} chunks of device memory and {}", device_.name,
                     links_.uses_dc() ? "DC" : "RC", chunks_.count(),
                     signals_.nic_waits() ? "wait-on-data" : "CPU polling");
}

Steps Leader::exchange(const Turn& turn, const Plan& plan,
                       std::span<const Board::Posting> postings) {
  slots_[turn.slot].next_probe = std::numeric_limits<double>::infinity();
  if (plan.message != 0) {
    co_await set_keys(turn, plan, postings);
  }
  co_await announce(turn);
  slots_[turn.slot].next_probe = now() + settings_.probe_seconds;

  // Turns send in order, or a later one's wait could hold up an earlier one's.
  co_await until(turn, [&] { return sending_ticket_ == turn.ticket; });
  co_await serve_nodes(turn, plan);
  if (signals_.nic_waits()) {
    Wqe wait = signals_.wait_for_arrivals(turn);
    co_await post_awaited(turn, links_.for_waits(), wait);
  }
  ++sending_ticket_;
  // The counter has the last word, so that a wait which ends early cannot pass for success.
  co_await until(turn, [&] { return all_completed(turn) && signals_.all_arrived(turn); });
}

bool Leader::NodeKey::note(KeyShape new_shape, std::span<const Board::Posting> postings,
                           Registered Buffers::* side) {
  bool changed = std::exchange(shape, new_shape) != new_shape;
  for (std::size_t local = 0; local < postings.size(); ++local) {
    const Registered& buffer = postings[local].buffers.*side;
    changed |= std::exchange(places[local], buffer.place) != buffer.place;
    changed |= std::exchange(serials[local], buffer.serial) != buffer.serial;
  }
  return changed;
}

Steps Leader::set_keys(const Turn& turn, const Plan& plan,
                       std::span<const Board::Posting> postings) {
  Slot& slot = slots_[turn.slot];
  const Link& loopback = links_.to(own_node_);
  const std::array changed{slot.send.note(plan.send_key(), postings, &Buffers::send),
                           slot.receive.note(plan.receive_key(), postings, &Buffers::receive)};
  for (std::size_t side = 0; side < changed.size(); ++side) {
    if (NodeKey& key = side == 0 ? slot.send : slot.receive; changed[side]) {
      Wqe umr = key.key.lay_out({key.shape, key.places});
      co_await post_awaited(turn, loopback, umr);
    }
  }
  for (const Board::Posting& posting : postings) {
    if (const Buffers& buffers = posting.buffers; buffers.nic_fills_send) {
      Wqe copy = Wqe::write(nullptr, buffers.receive.place, buffers.send.place,
                            plan.message * plan.geometry->ranks());
      co_await post_awaited(turn, loopback, copy);
    }
  }
  co_await until(turn, [&] { return all_completed(turn); });
}

Steps Leader::announce(const Turn& turn) {
  for (Rank step = 1; step < nodes_; ++step) {
    const Link& link = links_.to((own_node_ + nodes_ - step) % nodes_);
    co_await until(turn, [&] { return link.queue->has_room(1); });
    link.post(signals_.ready_flag(turn, link, peers_[link.node].signals));
    link.queue->ring();
  }
}

Steps Leader::serve_nodes(const Turn& turn, const Plan& plan) {
  // Each node starts with itself and goes on upwards, so that they do not all send to one.
  std::vector<Rank>& unserved = slots_[turn.slot].unserved;
  for (Rank step = nodes_ - 1; step != 0; --step) {
    unserved.push_back((own_node_ + step) % nodes_);
  }
  co_await send_pieces(turn, plan, own_node_);
  while (!unserved.empty()) {
    Rank node = 0;
    co_await until(turn, [&] { return take_ready_node(turn, node); });
    Steps sends =
        plan.transposes ? send_through_chunks(turn, plan, node) : send_pieces(turn, plan, node);
    co_await sends;
    const Link& link = links_.to(node);
    Wqe arrival = signals_.arrival(turn, link, peers_[node].signals);
    co_await post_awaited(turn, link, arrival);
  }
}

bool Leader::take_ready_node(const Turn& turn, Rank& node) {
  std::vector<Rank>& unserved = slots_[turn.slot].unserved;
  for (auto place = unserved.end(); place != unserved.begin();) {
    node = *--place;
    const Signals::Readiness readiness = signals_.readiness(turn, node);
    if (readiness == Signals::Readiness::for_another_call) {
      fail(UCC_ERR_INVALID_PARAM, "{} made a call that differs from this one", describe_node(node));
    }
    if (readiness == Signals::Readiness::ready) {
      unserved.erase(place);
      return true;
    }
  }
  return false;
}

// From key to key. Within the node, a transpose can do that too.
Steps Leader::send_pieces(const Turn& turn, const Plan& plan, Rank node) {
  Slot& slot = slots_[turn.slot];
  const Link& link = links_.to(node);
  const Pieces pieces(plan, own_node_, node);
  for (std::size_t piece = 0; piece < pieces.count();) {
    const std::size_t end = std::min(piece + SendQueue::longest_batch, pieces.count());
    co_await until(turn, [&] { return link.queue->has_room(end - piece); });
    for (; piece < end; ++piece) {
      const Place from = slot.send.key.place() + pieces.send_offset(piece);
      const Place to = peers_[node].receive_keys[turn.slot] + pieces.receive_offset(piece);
      Wqe wqe = plan.transposes ? Wqe::transpose(from, to, plan.rows, plan.columns, plan.message)
                                : Wqe::write(link.dc, from, to, pieces.bytes());
      // Towards another node, the addition that follows stands for all of them.
      if (node == own_node_ && piece + 1 == pieces.count()) {
        slot.receipts.push_back(link.post(wqe.signalled()));
      } else {
        link.post(wqe);
      }
    }
    link.queue->ring();
  }
}

Steps Leader::send_through_chunks(const Turn& turn, const Plan& plan, Rank node) {
  const Link& link = links_.to(node);
  const Pieces pieces(plan, own_node_, node);
  for (std::size_t first = 0; first < pieces.count();) {
    const std::size_t count = std::min(
        {settings_.chunk_bytes / pieces.bytes(), SendQueue::longest_batch, pieces.count() - first});
    co_await until(
        turn, [&] { return link.queue->has_room(count + 1) && chunks_.find_free() != nullptr; });
    Chunks::Chunk& chunk = *chunks_.find_free();
    for (std::size_t piece = 0; piece < count; ++piece) {
      link.post(Wqe::transpose(
          slots_[turn.slot].send.key.place() + pieces.send_offset(first + piece),
          chunk.place + piece * pieces.bytes(), plan.rows, plan.columns, plan.message));
    }
    const Place to = peers_[node].receive_keys[turn.slot] + pieces.receive_offset(first);
    chunk.last_write = link.post(
        Wqe::write(link.dc, chunk.place, to, count * pieces.bytes()).fenced().signalled());
    link.queue->ring();
    first += count;
  }
}

Steps Leader::post_awaited(const Turn& turn, const Link& link, Wqe& wqe) {
  co_await until(turn, [&] { return link.queue->has_room(1); });
  slots_[turn.slot].receipts.push_back(link.post(wqe.signalled()));
  link.queue->ring();
}

bool Leader::all_completed(const Turn& turn) {
  std::vector<Receipt>& receipts = slots_[turn.slot].receipts;
  while (!receipts.empty() && receipts.back().done()) {
    receipts.pop_back();
  }
  return receipts.empty();
}

bool Leader::awaits(const Turn& turn, Rank node) const {
  return node != own_node_ && (signals_.readiness(turn, node) == Signals::Readiness::not_yet ||
                               signals_.arrival_is_missing(turn, node));
}

// A node that has died or given up sends nothing, and only a message to it shows that. The probe
// is the ready flag again.
void Leader::tend(const Turn& turn) {
  poll();
  double& next_probe = slots_[turn.slot].next_probe;
  if (now() < next_probe) {
    return;
  }
  next_probe = now() + settings_.probe_seconds;
  for (Rank node = 0; node < nodes_; ++node) {
    if (const Link& link = links_.to(node); awaits(turn, node) && link.queue->has_room(1)) {
      link.post(signals_.ready_flag(turn, link, peers_[node].signals));
      link.queue->ring();
    }
  }
}

void Leader::poll() {
  if (const std::optional fault = links_.poll()) [[unlikely]] {
    fail(UCC_ERR_NO_MESSAGE, "{} reported {} for {}", device_.name, fault->describe(),
         fault->node == own_node_ ? "work within this node" : describe_node(fault->node));
  }
}

std::string Leader::describe_node(Rank node) const {
  return fmt::format("the node of {}", team_.describe(team_.nodes().members(node).front()));
}

}  // namespace stretto::mlx5
