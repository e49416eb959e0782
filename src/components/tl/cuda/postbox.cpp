#include "components/tl/cuda/postbox.h"

#include <cstring>

#include "base/error.h"

namespace stretto::gpu {

void Postbox::close(const Team& team) {
  readers_.erase(team.key());
  closed_teams_[team.key()] = team.rank();
  unsent_.remove_if([&](const Letter& letter) { return letter.note.team_key == team.key(); });
}

void Postbox::send(const Team& team, Rank to, Note note, int descriptor) {
  note.team_key = team.key();
  note.reply_to = name();
  note.sender = team.rank();
  std::uint64_t postbox = 0;
  std::memcpy(&postbox, team.peer(to).address("cuda")->data(), sizeof postbox);
  post({postbox, note, descriptor});
}

void Postbox::send_to_others(const Team& team, const Note& note, int descriptor) {
  for (Rank distance = 1; distance < team.size(); ++distance) {
    send(team, (team.rank() + distance) % team.size(), note, descriptor);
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

// Returns false if the note must wait.
bool Postbox::deliver(const Arrival& arrival) {
  const Note& note = arrival.note;
  if (const auto reader = readers_.find(note.team_key); reader != readers_.end()) {
    reader->second->read(note, arrival.memory);
    return true;
  }
  const auto closed = closed_teams_.find(note.team_key);
  if (closed != closed_teams_.end() && note.kind == Note::Kind::offer) {
    const Note refusal{.kind = Note::Kind::refused,
                       .subject = note.subject,
                       .team_key = note.team_key,
                       .sender = closed->second};
    post({note.reply_to, refusal, -1});
  }
  return closed != closed_teams_.end();
}

bool Postbox::leaves(const Letter& letter) const {
  try {
    return socket_.send(letter.to, bytes_of(letter.note), letter.descriptor);
  } catch (const Error&) {
    return true;  // The peer has gone. Whoever waits for it has a deadline.
  }
}

}  // namespace stretto::gpu
