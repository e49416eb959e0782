#pragma once

#include <driver_types.h>

#include <list>
#include <unordered_map>

#include "base/descriptor_socket.h"
#include "component/team.h"

namespace stretto::gpu {

// A request or reply about memory that ranks share.
struct IpcMessage {
  enum class Kind : std::uint32_t {
    // About a region of an arena. `map` carries the region's file descriptor.
    map,
    mapped,
    refused,
    unmap,
    unmapped,
    // About memory from cudaMalloc.
    open,
    opened,
    close,
    closed,
    delayed,  // The close must wait for a kernel that is waiting for some rank.
    // The trial of a link.
    sample_written,
    link_works,
    link_fails,
    // The sender has destroyed the team, and its memory is no longer needed.
    leave,
    // From rank 0, with the file descriptor of the stream semaphores.
    semaphores,
  };

  Kind kind;
  std::uint64_t subject;  // A region's offset, or an allocation's id.
  std::uint64_t bytes = 0;
  std::uint64_t address = 0;  // Where the sender opened the allocation, or zero if it could not.
  cudaIpcMemHandle_t handle{};
  cudaUUID_t gpu{};
  // IpcHandleExchange fills in the remaining fields.
  std::uint64_t team_key = 0;
  std::uint64_t reply_to = 0;
  Rank sender = 0;
};

// Sends memory handles and their replies between the processes of a node, over a Unix socket. One
// instance serves all teams of a context.
class IpcHandleExchange : NonMovable {
 public:
  // The receiver of one team's messages.
  class Listener {
   public:
    virtual void handle_message(const IpcMessage& message, const Descriptor& memory) = 0;
    // Called before each round of deliveries.
    virtual void progress() = 0;
    // The next two methods have the contracts of their namesakes in TransportContext.
    virtual void unmap_freed_memory() = 0;
    virtual bool awaits_unmapping() const = 0;

   protected:
    ~Listener() = default;
  };

  using Memory = std::shared_ptr<const Descriptor>;

  std::uint64_t name() const { return socket_.name(); }

  // Messages are kept until their team has a listener, since a send may be a peer's first GPU call.
  void add_listener(std::uint64_t team_key, Listener& listener) {
    listeners_[team_key] = &listener;
  }
  // Drops the team's unsent messages, and replies to later requests on its behalf.
  void close(const Team& team);
  // Drops the messages of a team destroyed without a listener, since they hold peers' GPU memory.
  void drop_unread(const Team& team);

  // A message to a process that has exited is dropped. Any wait for such a message has a deadline.
  void send(const Team& team, Rank to, IpcMessage message, const Memory& memory = {});
  void send_to_others(const Team& team, const IpcMessage& message, const Memory& memory = {});
  // Delivers received messages, and retries the sends that found the socket full.
  void progress();

  // These forward to all listeners.
  void unmap_freed_memory();
  bool awaits_unmapping() const;

 private:
  using Arrival = DescriptorSocket<IpcMessage>::Delivery;

  void read_socket();
  bool deliver(const Arrival& arrival);

  DescriptorSocket<IpcMessage> socket_;
  std::unordered_map<std::uint64_t, Listener*> listeners_;
  std::unordered_map<std::uint64_t, Rank> closed_teams_;  // With this process's rank in each.
  std::list<Arrival> unread_;
};

}  // namespace stretto::gpu
