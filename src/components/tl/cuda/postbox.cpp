#include "components/tl/cuda/postbox.h"

#include <cstring>

#include "base/error.h"

namespace stretto::gpu {

void Postbox::remove_reader(std::uint64_t team_key) {
  readers_.erase(team_key);
  unsent_.remove_if([&](const Letter& letter) { return letter.note.team_key == team_key; });
}

void Postbox::send(std::uint64_t to, const Note& note, int descriptor) {
  const Letter letter{to, note, descriptor};
  if (!leaves(letter)) {
    unsent_.push_back(letter);
  }
}

void Postbox::pump() {
  if (readers_.empty()) {
    return;
  }
  for (const auto& [key, reader] : readers_) {
    reader->tend();
  }
  while (const std::optional<DescriptorSocket::Delivery> delivery = socket_.receive()) {
    Note note{};
    if (delivery->note.size() != sizeof note) {
      continue;
    }
    std::memcpy(&note, delivery->note.data(), sizeof note);
    if (const auto reader = readers_.find(note.team_key); reader != readers_.end()) {
      reader->second->read(note, delivery->descriptor);
    }
  }
  unsent_.remove_if([this](const Letter& letter) { return leaves(letter); });
}

bool Postbox::leaves(const Letter& letter) const {
  try {
    return socket_.send(letter.to, bytes_of(letter.note), letter.descriptor);
  } catch (const Error&) {
    return true;  // The peer has gone. Whoever waits for it has a deadline.
  }
}

}  // namespace stretto::gpu
