#pragma once

#include <map>
#include <memory>

#include "components/tl/ucp/worker.h"

namespace stretto::ucp {

// The host memory that the caller has mapped, registered with UCX. An adapter that moves a body in
// it needs neither a registration nor a search of UCX's cache.
class Regions : NonMovable {
 public:
  using Handle = std::shared_ptr<ucp_mem>;

  // The range is found until the result is dropped, and stays registered while a Handle is held.
  std::shared_ptr<void> add(const Worker& worker, Bytes range);
  // Null unless one region holds all of `part`.
  Handle around(ConstBytes part) const;

 private:
  struct Region {
    std::size_t bytes;
    Handle handle;
  };

  std::multimap<const std::byte*, Region> by_start_;
};

}  // namespace stretto::ucp
