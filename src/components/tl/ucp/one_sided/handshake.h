#pragma once

#include "components/tl/ucp/one_sided/am_request.h"

namespace stretto::ucp {

// Has UCX exchange a new endpoint's id with the peer's, as it otherwise would at the first
// rendezvous. The endpoint must not close until this has ended: UCX would answer the peer from a
// new one, and a peer with assertions would abort.
class Handshake {
 public:
  // UCX 1.13 aborts if the exchange waits for a TCP connection that then fails, and any message
  // that has to wait starts it. A flush does not.
  explicit Handshake(ucp_ep_h endpoint) : endpoint_(endpoint) {
    const ucp_request_param_t defaults{};
    step_ = PolledRequest(ucp_ep_flush_nbx(endpoint, &defaults));
  }

  // Returns whether it has ended, which it also does if the connection fails.
  bool poll() {
    if (step_.is_complete() && !std::exchange(has_flushed_, true)) {
      // A message that can be replied to is sent only after the exchange.
      const ucp_request_param_t with_reply{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                           .flags = UCP_AM_SEND_FLAG_REPLY};
      step_ = PolledRequest(ucp_am_send_nbx(endpoint_, static_cast<unsigned>(AmId::handshake),
                                            nullptr, 0, nullptr, 0, &with_reply));
    }
    return has_flushed_ && step_.is_complete();
  }

 private:
  ucp_ep_h endpoint_;
  PolledRequest step_;
  bool has_flushed_ = false;
};

}  // namespace stretto::ucp
