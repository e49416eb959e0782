#pragma once

#include "proxy/receive_queue.h"
#include "proxy/route.h"
#include "proxy/send_queue.h"

namespace stretto::proxy {

// The route over the network: put, get, signal and flush as active messages between two proxies.
class NetworkRoute final : public Route, ActiveMessageTransport::Handler {
 public:
  NetworkRoute(ProxyState& state, std::unique_ptr<ActiveMessageTransport> am_transport);
  ~NetworkRoute() override { close(); }

  // `max_operations` is how many fit a header that both ranks allow.
  void connect(Rank peer, ConstBytes address, std::size_t max_operations);
  // Closes the transport, even with messages in flight. No other call may follow.
  void close();

  bool submit(const fifo::Command& command, Word position) override;
  bool progress() override;
  void finish() override;
  bool has_finished() const override;
  void drop(Rank peer) override;
  bool is_quiesced(Rank peer) const override;

 private:
  // The queues for one peer.
  struct Connection {
    Connection(NetworkRoute& route, Rank peer, std::size_t max_operations)
        : peer(peer),
          send_queue(route.state_, *route.am_transport_, route.send_staging_, peer, max_operations),
          receive_queue(route.state_, route.receive_staging_, peer) {}

    Rank peer;
    SendQueue send_queue;
    ReceiveQueue receive_queue;
    std::size_t open_gets = 0;
    bool listed = false;  // In `busy_`.
    bool peer_has_closed = false;
    bool dropped = false;
  };

  void on_message(ConstBytes header,
                  std::unique_ptr<ActiveMessageTransport::Payload> payload) override;
  void on_unreachable(Rank peer, std::string_view reason) override;
  Connection& activate(Rank peer);
  bool progress(Connection& connection);
  void execute(Connection& connection, const Operation& operation);

  ProxyState& state_;
  std::unique_ptr<ActiveMessageTransport> am_transport_;
  StagingPool send_staging_;
  StagingPool receive_staging_;
  std::vector<std::unique_ptr<Connection>>
      connections_;               // By rank, and null for the peers of other routes.
  std::deque<Connection*> busy_;  // Only these are polled.
  bool finishing_ = false;
};

}  // namespace stretto::proxy
