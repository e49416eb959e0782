#pragma once

#include <ucp/api/ucp.h>

#include "components/tl/ucp/protocol.h"
#include "components/tl/ucp/regions.h"

namespace stretto::ucp {

class Endpoint;

// An operation that UCX has been given, with the memory that it uses. It can outlive its transfer.
struct Flight : Pooled, NonMovable {
  Flight(Endpoint& endpoint, Transfer* transfer, Bytes data)
      : endpoint(endpoint), transfer(transfer), data(data) {}

  // Replaces `data` with a copy, so that the caller's buffer is free. It cannot fail if `own_data`
  // is there already.
  void copy_aside();

  Endpoint& endpoint;
  Transfer* transfer;  // Null if none waits for the flight.
  Bytes data;
  PooledArray<std::byte> own_data;
  Regions::Handle region;  // Only if UCX is given the address of `data`.
  Header header{};
  bool is_receive = false;
  bool is_movable = false;  // UCX sees it through the MovableDatatype.
  bool is_cancelled = false;
  bool has_landed = false;  // UCX is done with it.
  Flight* next = nullptr;
};

// A UCX datatype whose one element is a Flight. UCX reaches the bytes through callbacks that look
// at Flight::data each time, so a flight can be moved aside while it is under way.
class MovableDatatype : NonMovable {
 public:
  MovableDatatype();
  ~MovableDatatype() { ucp_dt_destroy(handle_); }

  ucp_datatype_t get() const { return handle_; }

 private:
  ucp_datatype_t handle_ = 0;
};

}  // namespace stretto::ucp
