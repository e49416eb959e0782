#include "components/tl/cuda/ipc/handle_exchange.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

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
    default:
      return std::nullopt;
  }
}

}  // namespace

void IpcHandleExchange::close(const Team& team) {
  listeners_.erase(team.key());
  closed_teams_[team.key()] = team.rank();
  unsent_.remove_if(
      [&](const Outgoing& outgoing) { return outgoing.message.team_key == team.key(); });
}

void IpcHandleExchange::send(const Team& team, Rank to, IpcMessage message, const Memory& memory) {
  message.team_key = team.key();
  message.reply_to = name();
  message.sender = team.rank();
  std::uint64_t address = 0;
  std::memcpy(&address, team.peer(to).address("cuda")->data(), sizeof address);
  post({address, message, memory});
}

void IpcHandleExchange::send_to_others(const Team& team, const IpcMessage& message,
                                       const Memory& memory) {
  for (Rank distance = 1; distance < team.size(); ++distance) {
    send(team, (team.rank() + distance) % team.size(), message, memory);
  }
}

void IpcHandleExchange::post(const Outgoing& outgoing) {
  if (!try_send(outgoing)) {
    unsent_.push_back(outgoing);
  }
}

void IpcHandleExchange::progress() {
  if (listeners_.empty() && closed_teams_.empty()) {
    return;
  }
  for (const auto& [key, listener] : listeners_) {
    listener->progress();
  }
  while (std::optional<DescriptorSocket::Delivery> delivery = socket_.receive()) {
    if (delivery->note.size() == sizeof(IpcMessage)) {
      Arrival& arrival = unread_.emplace_back(Arrival{.memory = std::move(delivery->descriptor)});
      std::memcpy(&arrival.message, delivery->note.data(), sizeof(IpcMessage));
    }
  }
  unread_.remove_if([this](const Arrival& arrival) { return deliver(arrival); });
  unsent_.remove_if([this](const Outgoing& outgoing) { return try_send(outgoing); });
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
  const IpcMessage& message = arrival.message;
  if (const auto listener = listeners_.find(message.team_key); listener != listeners_.end()) {
    listener->second->handle_message(message, arrival.memory);
    return true;
  }
  const auto closed = closed_teams_.find(message.team_key);
  const std::optional<IpcMessage::Kind> kind = reply_without_team(message.kind);
  if (closed != closed_teams_.end() && kind) {
    const IpcMessage reply{.kind = *kind,
                           .subject = message.subject,
                           .team_key = message.team_key,
                           .sender = closed->second};
    post({message.reply_to, reply});
  }
  return closed != closed_teams_.end();
}

bool IpcHandleExchange::try_send(const Outgoing& outgoing) const {
  try {
    return socket_.send(outgoing.to, bytes_of(outgoing.message),
                        outgoing.memory ? outgoing.memory->get() : -1);
  } catch (const Error&) {
    return true;  // The peer has exited. Whoever waits for it has a deadline.
  }
}

}  // namespace stretto::gpu
