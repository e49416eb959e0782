#include "api/open_mpi.h"

#include <dlfcn.h>

#include "api/boundary.h"
#include "base/hash.h"

namespace stretto::api {

// The map's context is the communicator. Open MPI keeps just those of this kind in a table, under
// their global ids, which it exports for its own components. The context is only compared with the
// table's values, so no struct's layout is assumed, and a release that passes another is unharmed.
std::optional<std::uint64_t> global_communicator_id(const ucc_ep_map_t& map) {
  Dl_info caller{};
  if (number_in(map.type) != UCC_EP_MAP_CB ||
      dladdr(reinterpret_cast<void*>(map.cb.cb), &caller) == 0) {
    return std::nullopt;
  }
  const std::unique_ptr<void, int (*)(void*)> library(
      dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD), dlclose);
  void* const scope = library ? library.get() : RTLD_DEFAULT;

  using NextEntry = int (*)(void* table, void** key, std::size_t* key_bytes, void** value,
                            void* previous, void** entry);
  void* const table = dlsym(scope, "ompi_comm_hash");
  const auto next = reinterpret_cast<NextEntry>(dlsym(scope, "opal_hash_table_get_next_key_ptr"));
  if (table == nullptr || next == nullptr) {
    return std::nullopt;
  }
  void* key = nullptr;
  std::size_t key_bytes = 0;
  void* communicator = nullptr;
  for (void* entry = nullptr; next(table, &key, &key_bytes, &communicator, entry, &entry) == 0;) {
    if (communicator == map.cb.cb_ctx) {
      return hash_of(std::string_view(static_cast<const char*>(key), key_bytes));
    }
  }
  return std::nullopt;
}

}  // namespace stretto::api
