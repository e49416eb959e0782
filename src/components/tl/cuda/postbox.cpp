#include "components/tl/cuda/postbox.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace stretto::gpu {
namespace {

std::optional<Note::Kind> answer_without_team(Note::Kind request) {
  switch (request) {
    case Note::Kind::offer:
      return Note::Kind::refused;
    case Note::Kind::unmap:
      return Note::Kind::unmapped;
    case Note::Kind::open:
      return Note::Kind::opened;
    case Note::Kind::close:
      return Note::Kind::closed;
    default:
      return std::nullopt;
  }
}

}  // namespace

void Postbox::close(const Team& team) {
  readers_.erase(team.key());
  closed_teams_[team.key()] = team.rank();
  unsent_.remove_if([&](const Letter& letter) { return letter.note.team_key == team.key(); });
}

void Postbox::send(const Team& team, Rank to, Note note, const Memory& memory) {
  note.team_key = team.key();
  note.reply_to = name();
  note.sender = team.rank();
  std::uint64_t postbox = 0;
  std::memcpy(&postbox, team.peer(to).address("cuda")->data(), sizeof postbox);
  post({postbox, note, memory});
}

void Postbox::send_to_others(const Team& team, const Note& note, const Memory& memory) {
  for (Rank distance = 1; distance < team.size(); ++distance) {
    send(team, (team.rank() + distance) % team.size(), note, memory);
  }
}

void Postbox::post(const Letter& letter) {
  if (!leaves(letter)) {
    unsent_.push_back(letter);
  }
}

void Postbox::pump() {
  if (readers_.empty() && closed_teams_.empty()) {
    return;
  }
  for (const auto& [key, reader] : readers_) {
    reader->tend();
  }
  while (std::optional<DescriptorSocket::Delivery> delivery = socket_.receive()) {
    if (delivery->note.size() == sizeof(Note)) {
      Arrival& arrival = unread_.emplace_back(Arrival{.memory = std::move(delivery->descriptor)});
      std::memcpy(&arrival.note, delivery->note.data(), sizeof(Note));
    }
  }
  unread_.remove_if([this](const Arrival& arrival) { return deliver(arrival); });
  unsent_.remove_if([this](const Letter& letter) { return leaves(letter); });
}

void Postbox::unmap_freed_memory() {
  for (const auto& [key, reader] : readers_) {
    reader->unmap_freed_memory();
  }
}

bool Postbox::awaits_unmapping() const {
  return std::ranges::any_of(readers_,
                             [](const auto& reader) { return reader.second->awaits_unmapping(); });
}

// Returns false if the note must wait.
bool Postbox::deliver(const Arrival& arrival) {
  const Note& note = arrival.note;
  if (const auto reader = readers_.find(note.team_key); reader != readers_.end()) {
    reader->second->read(note, arrival.memory);
    return true;
  }
  const auto closed = closed_teams_.find(note.team_key);
  const std::optional<Note::Kind> kind = answer_without_team(note.kind);
  if (closed != closed_teams_.end() && kind) {
    const Note answer{.kind = *kind,
                      .subject = note.subject,
                      .team_key = note.team_key,
                      .sender = closed->second};
    post({note.reply_to, answer});
  }
  return closed != closed_teams_.end();
}

bool Postbox::leaves(const Letter& letter) const {
  try {
    return socket_.send(letter.to, bytes_of(letter.note),
                        letter.memory ? letter.memory->get() : -1);
  } catch (const Error&) {
    return true;  // The peer has gone. Whoever waits for it has a deadline.
  }
}

}  // namespace stretto::gpu
