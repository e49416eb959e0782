#pragma once

#include <driver_types.h>

#include <list>
#include <unordered_map>

#include "base/descriptor_socket.h"
#include "core/team.h"

namespace stretto::gpu {

// What ranks tell each other about the memory that they share.
struct Note {
  enum class Kind : std::uint32_t {
    // About a region of an arena. An offer comes with the region's descriptor.
    offer,
    mapped,
    refused,
    // About memory from cudaMalloc.
    open,
    opened,
    close,
    closed,
    // From rank 0, with its descriptor.
    signboard,
  };

  Kind kind;
  std::uint64_t subject;  // A region's offset, or an allocation's id.
  std::uint64_t bytes = 0;
  std::uint64_t address = 0;  // At which the sender has opened it. Zero if it could not.
  cudaIpcMemHandle_t handle{};
  cudaUUID_t gpu{};
  // The postbox fills these in.
  std::uint64_t team_key = 0;
  std::uint64_t reply_to = 0;
  Rank sender = 0;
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

  // Notes wait for their team's reader, since a send may be a peer's first GPU call.
  void add_reader(std::uint64_t team_key, Reader& reader) { readers_[team_key] = &reader; }
  // Refuses later offers, and drops the team's unsent notes so that their descriptors may close.
  void close(const Team& team);

  void send(const Team& team, Rank to, Note note, int descriptor = -1);
  void send_to_others(const Team& team, const Note& note, int descriptor = -1);
  // Delivers what has come, and sends what found no room before.
  void pump();

 private:
  struct Letter {
    std::uint64_t to;
    Note note;
    int descriptor;
  };

  struct Arrival {
    Note note;
    Descriptor memory;
  };

  bool deliver(const Arrival& arrival);
  void post(const Letter& letter);
  bool leaves(const Letter& letter) const;

  DescriptorSocket socket_;
  std::unordered_map<std::uint64_t, Reader*> readers_;
  std::unordered_map<std::uint64_t, Rank> closed_teams_;  // With this rank's place in each.
  std::list<Arrival> unread_;
  std::list<Letter> unsent_;
};

}  // namespace stretto::gpu
