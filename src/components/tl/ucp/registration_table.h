#pragma once

#include <map>
#include <memory>

#include "components/tl/ucp/worker.h"

namespace stretto::ucp {

// The ranges that were given to ucc_mem_map or to a proxy, and their UCX memory handles. An RDMA
// transfer whose buffer lies in one needs neither a registration nor a lookup in UCX's cache.
class RegistrationTable : NonMovable {
 public:
  using Handle = std::shared_ptr<ucp_mem>;

  // Returns a token whose destruction removes the range from the table. The range stays registered
  // while a Handle is held.
  std::shared_ptr<void> add(const Worker& worker, Bytes range,
                            ucs_memory_type_t type = UCS_MEMORY_TYPE_HOST);
  // Null unless one region holds all of `part`.
  Handle find_covering(ConstBytes part) const;

 private:
  struct Region {
    std::size_t bytes;
    Handle handle;
  };

  std::multimap<const std::byte*, Region> by_start_;
};

// Registers a range, and enters it in no table.
RegistrationTable::Handle map_memory(const Worker& worker, Bytes range, ucs_memory_type_t type);

}  // namespace stretto::ucp
