#pragma once

#include "components/tl/ucp/worker.h"
#include "core/am_transport.h"

namespace stretto::ucp {

// Opens the proxy's transport on a worker that nothing else uses.
std::unique_ptr<ActiveMessageTransport> open_am_transport(Worker worker);

}  // namespace stretto::ucp
