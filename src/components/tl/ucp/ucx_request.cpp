#include "components/tl/ucp/ucx_request.h"

#include <algorithm>

#include "components/tl/ucp/worker.h"
#include "memory/copy.h"

namespace stretto::ucp {
namespace {

Bytes data_of(void* request) { return static_cast<UcxRequest*>(request)->data; }

std::size_t pack(void* request, std::size_t offset, void* to, std::size_t room) {
  const Bytes rest = data_of(request).subspan(offset);
  const std::size_t bytes = std::min(room, rest.size());
  copy({static_cast<std::byte*>(to), bytes}, rest.first(bytes));
  return bytes;
}

ucs_status_t unpack(void* request, std::size_t offset, const void* from, std::size_t bytes) {
  copy(data_of(request).subspan(offset), {static_cast<const std::byte*>(from), bytes});
  return UCS_OK;
}

}  // namespace

void UcxRequest::use_bounce_buffer() {
  if (bounce_buffer.data() == nullptr) {
    bounce_buffer = PooledArray<std::byte>(data.size());
  }
  if (!is_receive && data.data() != bounce_buffer.data()) {
    copy(bounce_buffer.span(), data);
  }
  data = bounce_buffer.span();
}

IndirectDatatype::IndirectDatatype() {
  const ucp_generic_dt_ops_t operations{
      .start_pack = [](void*, const void* request,
                       std::size_t) { return const_cast<void*>(request); },
      .start_unpack = [](void*, void* request, std::size_t) { return request; },
      .packed_size = [](void* request) { return data_of(request).size(); },
      .pack = pack,
      .unpack = unpack,
      .finish = [](void*) {}};
  check(ucp_dt_create_generic(&operations, nullptr, &handle_), "creating a UCX datatype");
}

}  // namespace stretto::ucp
