// UCC's memory handles.
#include <cstdlib>
#include <mutex>

#include "api/handles.h"

using namespace stretto;
using namespace stretto::api;

namespace {

// The process's exported memory handles.
// ucc_mem_unmap is given no context, and must tell an exported handle from a copy of it.
struct Exports {
  static Exports& instance() {
    static auto& exports = *new Exports;
    return exports;
  }

  std::mutex mutex;
  std::unordered_map<const void*, ucc_context*> exporters;
};

}  // namespace

void ucc_context::unmap_all() {
  Exports& exports = Exports::instance();
  const std::lock_guard held(exports.mutex);
  std::erase_if(exports.exporters, [this](const auto& entry) { return entry.second == this; });
  const Entered entered(*this);
  mappings.clear();
}

STRETTO_EXPORT ucc_status_t ucc_mem_map(ucc_context_h context, ucc_mem_map_mode_t mode,
                                        const ucc_mem_map_params_t* params, size_t* memh_size,
                                        ucc_mem_map_mem_h* memh) {
  return guarded(__func__, [&] {
    context_of(context);
    void*& result = not_null(memh, "memh");
    require(number_in(mode) < UCC_MEM_MAP_MODE_LAST, "{} is not a mode", number_in(mode));
    if (mode == UCC_MEM_MAP_MODE_IMPORT_OFFLOAD) {
      fail(UCC_ERR_NOT_SUPPORTED, "a rank cannot run calls on another process's memory");
    }
    if (mode == UCC_MEM_MAP_MODE_IMPORT) {
      MemoryHandle::of(result);  // Only the exporter ever touches the memory.
      return;
    }
    not_null(memh_size, "memh_size") = sizeof(MemoryHandle);
    std::unique_ptr<void, void (*)(void*)> handle(std::malloc(sizeof(MemoryHandle)), std::free);
    if (!handle) {
      throw std::bad_alloc();
    }
    Exports& exports = Exports::instance();
    const std::lock_guard held(exports.mutex);
    const Context::Entered entered(*context);
    new (handle.get()) MemoryHandle(context->mappings.add(not_null(params, "params")));
    exports.exporters[handle.get()] = context;
    result = handle.release();
  });
}

STRETTO_EXPORT ucc_status_t ucc_mem_unmap(ucc_mem_map_mem_h* memh) {
  return guarded(__func__, [&] {
    const MemoryHandle& handle = MemoryHandle::of(not_null(memh, "memh"));
    Exports& exports = Exports::instance();
    const std::lock_guard held(exports.mutex);
    if (const auto exported = exports.exporters.extract(&handle)) {
      const Context::Entered entered(*exported.mapped());
      exported.mapped()->mappings.remove(handle);
    }
    std::free(std::exchange(*memh, nullptr));
  });
}
