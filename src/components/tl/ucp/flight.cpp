#include "components/tl/ucp/flight.h"

#include <algorithm>

#include "components/tl/ucp/worker.h"
#include "memory/copy.h"

namespace stretto::ucp {
namespace {

Bytes data_of(void* flight) { return static_cast<Flight*>(flight)->data; }

std::size_t pack(void* flight, std::size_t offset, void* to, std::size_t room) {
  const Bytes rest = data_of(flight).subspan(offset);
  const std::size_t bytes = std::min(room, rest.size());
  copy({static_cast<std::byte*>(to), bytes}, rest.first(bytes));
  return bytes;
}

ucs_status_t unpack(void* flight, std::size_t offset, const void* from, std::size_t bytes) {
  copy(data_of(flight).subspan(offset), {static_cast<const std::byte*>(from), bytes});
  return UCS_OK;
}

}  // namespace

void Flight::copy_aside() {
  if (own_data.data() == nullptr) {
    own_data = PooledArray<std::byte>(data.size());
  }
  if (!is_receive && data.data() != own_data.data()) {
    copy(own_data.span(), data);
  }
  data = own_data.span();
}

MovableDatatype::MovableDatatype() {
  const ucp_generic_dt_ops_t operations{
      .start_pack = [](void*, const void* flight,
                       std::size_t) { return const_cast<void*>(flight); },
      .start_unpack = [](void*, void* flight, std::size_t) { return flight; },
      .packed_size = [](void* flight) { return data_of(flight).size(); },
      .pack = pack,
      .unpack = unpack,
      .finish = [](void*) {}};
  check(ucp_dt_create_generic(&operations, nullptr, &handle_), "creating a UCX datatype");
}

}  // namespace stretto::ucp
