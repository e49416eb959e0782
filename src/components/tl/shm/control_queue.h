// Where one rank leaves notices for another. It is apart from their messages, which may be held up.
#pragma once

#include <array>
#include <atomic>

#include "core/faults/control_message.h"

namespace stretto::shm {

enum class Presence : std::uint8_t { unknown, at_work, said_farewell, closed };

class ControlQueue {
 public:
  // The writer's half. One that can be dropped never takes the room of one that must arrive.
  bool try_post(const ControlMessage& control) {
    const std::uint64_t posted = posted_.load(std::memory_order_relaxed);
    const std::uint64_t unread = posted - read_.load(std::memory_order_acquire);
    if (unread >=
        (control.must_arrive() ? control_messages_.size() : control_messages_.size() / 2)) {
      return false;
    }
    control_messages_[posted % control_messages_.size()] = control;
    posted_.store(posted + 1, std::memory_order_release);
    return true;
  }
  void show(Presence presence) { presence_ = presence; }

  // The reader's half.
  void read_out(ControlListener& listener) {
    std::uint64_t read = read_.load(std::memory_order_relaxed);
    for (; read != posted_.load(std::memory_order_acquire);
         read_.store(++read, std::memory_order_release)) {
      listener.hear(control_messages_[read % control_messages_.size()]);
    }
  }
  Presence presence() const { return presence_; }

 private:
  std::atomic<std::uint64_t> posted_;
  std::atomic<std::uint64_t> read_;
  std::atomic<Presence> presence_;
  std::array<ControlMessage, 32> control_messages_;
};

}  // namespace stretto::shm
