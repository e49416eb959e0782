#pragma once

#include "components/tl/ucp/one_sided/am_request.h"

namespace stretto::ucp {

// Has UCX exchange a new endpoint's id with the peer's now, and tells when it has. The endpoint
// must not close before: UCX would answer the peer from a new one, and a peer with assertions would
// abort.
class Handshake {
 public:
  // Over TCP a message that has to wait starts the exchange, and UCX 1.13 aborts if the connection
  // then fails. A flush waits for the connection and starts nothing.
  explicit Handshake(ucp_ep_h endpoint) : endpoint_(endpoint) {
    const ucp_request_param_t defaults{};
    step_ = PolledRequest(ucp_ep_flush_nbx(endpoint, &defaults));
  }

  // The peer's message ends it too, so that it has ended before a payload of the peer is received.
  void on_message_from(ucp_ep_h sender) { has_peers_message_ |= sender == endpoint_; }

  // Returns whether it has ended, which it also does if the connection fails.
  bool poll() {
    if (may_go_on() && !std::exchange(has_sent_, true)) {
      // A message that can be replied to is sent only after the exchange.
      const ucp_request_param_t with_reply{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                           .flags = UCP_AM_SEND_FLAG_REPLY};
      step_ = PolledRequest(ucp_am_send_nbx(endpoint_, static_cast<unsigned>(AmId::handshake),
                                            nullptr, 0, nullptr, 0, &with_reply));
    }
    return has_sent_ && may_go_on();
  }

 private:
  bool may_go_on() const { return has_peers_message_ || step_.is_complete(); }

  ucp_ep_h endpoint_;
  PolledRequest step_;
  bool has_sent_ = false;
  bool has_peers_message_ = false;
};

}  // namespace stretto::ucp
