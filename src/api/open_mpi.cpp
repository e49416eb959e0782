#include "api/open_mpi.h"

#include <dlfcn.h>

#include "api/boundary.h"
#include "base/hash.h"

namespace stretto::api {

// The map's context is the communicator. Open MPI exports the function with which it names one in
// its messages: a global id in hexadecimal where there is one, and else the index in decimal. That
// reads only the communicator and writes only this thread's buffer, so it needs no lock.
std::optional<std::uint64_t> global_communicator_id(const ucc_ep_map_t& map) {
  Dl_info caller{};
  if (number_in(map.type) != UCC_EP_MAP_CB ||
      dladdr(reinterpret_cast<void*>(map.cb.cb), &caller) == 0) {
    return std::nullopt;
  }
  const std::unique_ptr<void, int (*)(void*)> library(
      dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD), dlclose);
  void* const scope = library ? library.get() : RTLD_DEFAULT;

  const auto name_of =
      reinterpret_cast<const char* (*)(const void*)>(dlsym(scope, "ompi_comm_print_cid"));
  const void* const world = dlsym(scope, "ompi_mpi_comm_world");
  // An object of Open MPI's begins with the address of its class.
  if (name_of == nullptr || world == nullptr || map.cb.cb_ctx == nullptr ||
      std::memcmp(map.cb.cb_ctx, world, sizeof(void*)) != 0) {
    return std::nullopt;
  }
  const std::string_view name = name_of(map.cb.cb_ctx);
  return name.starts_with("0x") ? std::optional(hash_of(name)) : std::nullopt;
}

}  // namespace stretto::api
