#pragma once

#include "components/tl/ucp/worker.h"
#include "core/courier.h"

namespace stretto::ucp {

// Parcels as active messages, on a worker that nothing else uses.
std::unique_ptr<Courier> open_courier(Worker worker);

}  // namespace stretto::ucp
