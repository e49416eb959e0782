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
    unmap,
    unmapped,
    // About memory from cudaMalloc.
    open,
    opened,
    close,
    closed,
    delayed,  // It cannot be closed until a kernel that is waiting for some rank has ended.
    // The sender has destroyed the team, and its memory is no longer needed.
    leave,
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
class Postbox : NonMovable {
 public:
  class Reader {
   public:
    virtual void read(const Note& note, const Descriptor& memory) = 0;
    // Called before each round of deliveries.
    virtual void tend() = 0;
    // As a TransportContext's.
    virtual void unmap_freed_memory() = 0;
    virtual bool awaits_unmapping() const = 0;

   protected:
    ~Reader() = default;
  };

  using Memory = std::shared_ptr<const Descriptor>;

  std::uint64_t name() const { return socket_.name(); }

  // Notes wait for their team's reader, since a send may be a peer's first GPU call.
  void add_reader(std::uint64_t team_key, Reader& reader) { readers_[team_key] = &reader; }
  // Drops the team's unsent notes, and answers later requests in its place.
  void close(const Team& team);

  void send(const Team& team, Rank to, Note note, const Memory& memory = {});
  void send_to_others(const Team& team, const Note& note, const Memory& memory = {});
  // Delivers what has come, and sends what found no room before.
  void pump();

  // For all readers.
  void unmap_freed_memory();
  bool awaits_unmapping() const;

 private:
  struct Letter {
    std::uint64_t to;
    Note note;
    Memory memory;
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
