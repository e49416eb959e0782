#include "components/tl/cuda/ipc/handle_exchange.h"

#include <algorithm>
#include <cstring>

namespace stretto::gpu {
namespace {

std::optional<IpcMessage::Kind> reply_without_team(IpcMessage::Kind request) {
  switch (request) {
    case IpcMessage::Kind::map:
      return IpcMessage::Kind::refused;
    case IpcMessage::Kind::unmap:
      return IpcMessage::Kind::unmapped;
    case IpcMessage::Kind::open:
      return IpcMessage::Kind::opened;
    case IpcMessage::Kind::close:
      return IpcMessage::Kind::closed;
    case IpcMessage::Kind::sample_written:
      return IpcMessage::Kind::link_fails;
    default:
      return std::nullopt;
  }
}

}  // namespace

void IpcHandleExchange::close(const Team& team) {
  listeners_.erase(team.key());
  closed_teams_[team.key()] = team.rank();
  socket_.drop_unsent([&](const IpcMessage& message) { return message.team_key == team.key(); });
}

void IpcHandleExchange::send(const Team& team, Rank to, IpcMessage message, const Memory& memory) {
  message.team_key = team.key();
  message.reply_to = name();
  message.sender = team.rank();
  std::uint64_t address = 0;
  std::memcpy(&address, team.peer(to).address("cuda")->data(), sizeof address);
  socket_.send(address, message, memory);
}

void IpcHandleExchange::send_to_others(const Team& team, const IpcMessage& message,
                                       const Memory& memory) {
  for (Rank distance = 1; distance < team.size(); ++distance) {
    send(team, (team.rank() + distance) % team.size(), message, memory);
  }
}

void IpcHandleExchange::read_socket() {
  while (std::optional<Arrival> arrival = socket_.receive()) {
    unread_.push_back(std::move(*arrival));
  }
}

void IpcHandleExchange::drop_unread(const Team& team) {
  read_socket();
  unread_.remove_if([&](const Arrival& arrival) { return arrival.note.team_key == team.key(); });
}

void IpcHandleExchange::progress() {
  if (listeners_.empty() && closed_teams_.empty()) {
    return;
  }
  for (const auto& [key, listener] : listeners_) {
    listener->progress();
  }
  read_socket();
  unread_.remove_if([this](const Arrival& arrival) { return deliver(arrival); });
  socket_.flush();
}

void IpcHandleExchange::unmap_freed_memory() {
  for (const auto& [key, listener] : listeners_) {
    listener->unmap_freed_memory();
  }
}

bool IpcHandleExchange::awaits_unmapping() const {
  return std::ranges::any_of(
      listeners_, [](const auto& listener) { return listener.second->awaits_unmapping(); });
}

// Returns false if the message must wait for its team.
bool IpcHandleExchange::deliver(const Arrival& arrival) {
  const IpcMessage& message = arrival.note;
  if (const auto listener = listeners_.find(message.team_key); listener != listeners_.end()) {
    listener->second->handle_message(message, arrival.descriptor);
    return true;
  }
  const auto closed = closed_teams_.find(message.team_key);
  const std::optional<IpcMessage::Kind> kind = reply_without_team(message.kind);
  if (closed != closed_teams_.end() && kind) {
    const IpcMessage reply{.kind = *kind,
                           .subject = message.subject,
                           .team_key = message.team_key,
                           .sender = closed->second};
    socket_.send(message.reply_to, reply);
  }
  return closed != closed_teams_.end();
}

}  // namespace stretto::gpu
