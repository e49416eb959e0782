#include "components/tl/ucp/registration_table.h"

namespace stretto::ucp {

RegistrationTable::Handle map_memory(const Worker& worker, Bytes range, ucs_memory_type_t type) {
  const ucp_mem_map_params_t params{.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                  UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                  UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                    .address = range.data(),
                                    .length = range.size(),
                                    .memory_type = type};
  ucp_mem_h mapped = nullptr;
  check(ucp_mem_map(worker.context(), &params, &mapped), "registering memory with UCX");
  // A request can outlive the worker.
  return {mapped, [context = worker.shared_context()](ucp_mem_h unused) {
            ucp_mem_unmap(context.get(), unused);
          }};
}

std::shared_ptr<void> RegistrationTable::add(const Worker& worker, Bytes range,
                                             ucs_memory_type_t type) {
  const auto place =
      by_start_.emplace(range.data(), Region{range.size(), map_memory(worker, range, type)});
  return {nullptr, [this, place](void* /*nothing*/) { by_start_.erase(place); }};
}

// Regions may overlap, so the nearest need not be the one.
RegistrationTable::Handle RegistrationTable::find_covering(ConstBytes part) const {
  for (auto place = by_start_.upper_bound(part.data()); place != by_start_.begin();) {
    const auto& [start, region] = *--place;
    if (static_cast<std::size_t>(part.data() - start) + part.size() <= region.bytes) {
      return region.handle;
    }
  }
  return nullptr;
}

}  // namespace stretto::ucp
