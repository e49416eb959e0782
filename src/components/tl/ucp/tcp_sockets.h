// Keeps UCX's TCP sockets from child processes. A child that held them would keep the connections
// open after this process had died, and other nodes would not notice the death.
#pragma once

#include <unordered_set>
#include <vector>

#include "base/types.h"

namespace stretto::ucp {

// A listening socket of this process.
struct Listener {
  std::uint64_t key;   // A hash of its address, which is the same for all who connect to it.
  std::uint16_t port;  // In the network's byte order.
};

std::vector<Listener> find_listeners();

// The sockets of one worker. UCX does not name them, so they are found by their addresses: each has
// at one end a listener of the worker's or of a peer's. A child of `fork` closes them at once. They
// are also marked close-on-exec, since `posix_spawn` and `system` run no fork handlers.
class TcpSockets : NonMovable {
 public:
  explicit TcpSockets(const std::vector<std::uint64_t>& own_listeners);
  ~TcpSockets();

  void add_peer_listener(std::uint64_t key);

  // Call it when UCX may have opened a socket. It looks at every descriptor, so after the first few
  // times it leaves that to `tend`.
  void note_new_socket();
  void tend();

 private:
  static void close_all_in_child();
  std::vector<int> find() const;

  std::unordered_set<std::uint64_t> own_listeners_;
  std::unordered_set<std::uint64_t> peer_listeners_;
  std::size_t sockets_noted_ = 0;
  bool has_unmarked_ = false;
};

}  // namespace stretto::ucp
