#pragma once

#include <list>
#include <unordered_map>

#include "base/descriptor_socket.h"

namespace stretto::gpu {

// About one region of a rank's arena. An offer comes with the region's descriptor.
struct Note {
  enum class Kind : std::uint32_t { offer, mapped, refused };

  std::uint64_t team_key;
  Kind kind;
  Rank sender;
  std::uint64_t offset;
  std::uint64_t bytes;
};

// Carries notes between the teams of this context and their peers.
class Postbox : Pinned {
 public:
  class Reader {
   public:
    virtual void read(const Note& note, const Descriptor& memory) = 0;
    // Called before each round of deliveries.
    virtual void tend() = 0;

   protected:
    ~Reader() = default;
  };

  std::uint64_t name() const { return socket_.name(); }

  void add_reader(std::uint64_t team_key, Reader& reader) { readers_[team_key] = &reader; }
  // Also drops the team's unsent notes, so that their descriptors may close.
  void remove_reader(std::uint64_t team_key);

  void send(std::uint64_t to, const Note& note, int descriptor = -1);
  // Delivers what has come, and sends what found no room before.
  void pump();

 private:
  struct Letter {
    std::uint64_t to;
    Note note;
    int descriptor;
  };

  bool leaves(const Letter& letter) const;

  DescriptorSocket socket_;
  std::unordered_map<std::uint64_t, Reader*> readers_;
  std::list<Letter> unsent_;
};

}  // namespace stretto::gpu
