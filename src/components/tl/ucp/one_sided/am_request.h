// UCX requests that report to an AmRequestStatus.
#pragma once

#include "component/am_transport.h"
#include "components/tl/ucp/registration_table.h"

namespace stretto::ucp {

inline ucs_memory_type_t type_of(MemoryKind kind) {
  return kind == MemoryKind::host ? UCS_MEMORY_TYPE_HOST : UCS_MEMORY_TYPE_CUDA;
}

inline void on_complete(void* request, ucs_status_t status, void* request_status) {
  *static_cast<AmRequestStatus*>(request_status) =
      status == UCS_OK ? AmRequestStatus::done : AmRequestStatus::failed;
  if (request != nullptr) {
    ucp_request_free(request);
  }
}

// The callback is that of a send or a get. `registration` may be null.
inline ucp_request_param_t parameters_for(MemoryKind kind, ucp_mem_h registration,
                                          AmRequestStatus& request_status) {
  ucp_request_param_t parameters{.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA |
                                                 UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                 .cb = {.send = on_complete},
                                 .user_data = &request_status,
                                 .memory_type = type_of(kind),
                                 .memh = registration};
  parameters.op_attr_mask |= registration != nullptr ? UCP_OP_ATTR_FIELD_MEMH : 0;
  return parameters;
}

inline void track(ucs_status_ptr_t started, AmRequestStatus& request_status) {
  request_status = AmRequestStatus::in_progress;
  if (!UCS_PTR_IS_PTR(started)) {
    on_complete(nullptr, UCS_PTR_RAW_STATUS(started), &request_status);
  }
}

// The ids of the proxy's active messages. The last two are those of a GetRendezvous.
enum class AmId : std::uint8_t { message, handshake, offer, receipt };

// A null endpoint fails the request.
inline void send_am(ucp_ep_h endpoint, AmId id, ConstBytes header, ConstBytes payload,
                    ucp_send_am_flags protocol, ucp_request_param_t parameters) {
  parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  parameters.flags = protocol;
  track(endpoint == nullptr
            ? UCS_STATUS_PTR(UCS_ERR_CANCELED)  // NOLINT(performance-no-int-to-ptr)
            : ucp_am_send_nbx(endpoint, static_cast<unsigned>(id), header.data(), header.size(),
                              payload.data(), payload.size(), &parameters),
        *static_cast<AmRequestStatus*>(parameters.user_data));
}

}  // namespace stretto::ucp
