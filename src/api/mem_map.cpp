// UCC's memory handles.
#include <cstdlib>

#include "api/boundary.h"

using namespace stretto;
using namespace stretto::api;

namespace {

// Transports need no registration from the caller, so a handle holds nothing but this mark.
constexpr std::string_view handle_mark = "Stretto memory 1";

void check_handle(const void* handle) {
  require(handle != nullptr && std::memcmp(handle, handle_mark.data(), handle_mark.size()) == 0,
          "the memory handle is not one that ucc_mem_map exported");
}

}  // namespace

STRETTO_EXPORT ucc_status_t ucc_mem_map(ucc_context_h context, ucc_mem_map_mode_t mode,
                                        const ucc_mem_map_params_t* params, size_t* memh_size,
                                        ucc_mem_map_mem_h* memh) {
  return guarded(__func__, [&] {
    context_of(context);
    void*& handle = not_null(memh, "memh");
    require(number_in(mode) < UCC_MEM_MAP_MODE_LAST, "{} is not a mode", number_in(mode));
    if (mode == UCC_MEM_MAP_MODE_IMPORT || mode == UCC_MEM_MAP_MODE_IMPORT_OFFLOAD) {
      check_handle(handle);
      return;
    }
    require(not_null(params, "params").n_segments > 0 && params->segments != nullptr,
            "there is no segment to map");
    not_null(memh_size, "memh_size") = handle_mark.size();
    handle = strndup(handle_mark.data(), handle_mark.size());
    if (handle == nullptr) {
      throw std::bad_alloc();
    }
  });
}

STRETTO_EXPORT ucc_status_t ucc_mem_unmap(ucc_mem_map_mem_h* memh) {
  return guarded(__func__, [&] {
    check_handle(not_null(memh, "memh"));
    std::free(std::exchange(*memh, nullptr));
  });
}
