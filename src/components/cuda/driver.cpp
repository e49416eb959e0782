#include "components/cuda/driver.h"

#include <dlfcn.h>

#include <array>

#include "base/error.h"

namespace stretto::gpu {
namespace {

const std::optional<Driver>& opened_driver() {
  static const std::optional<Driver> opened = []() -> std::optional<Driver> {
    void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    return library != nullptr ? std::optional(Driver(library)) : std::nullopt;
  }();
  return opened;
}

}  // namespace

void* Driver::find(const char* symbol) {
  void* address = dlsym(library_, symbol);
  complete_ = complete_ && address != nullptr;
  return address;
}

bool has_driver() { return opened_driver() && opened_driver()->complete(); }

const Driver& driver() { return *opened_driver(); }

void check(CUresult result, std::string_view action) {
  if (result != CUDA_SUCCESS) {
    const char* words = nullptr;
    driver().error_string(result, &words);
    fail(result == CUDA_ERROR_OUT_OF_MEMORY ? UCC_ERR_NO_MEMORY : UCC_ERR_NO_MESSAGE,
         "{}: {} (CUDA error {})", action, words != nullptr ? words : "unknown",
         static_cast<int>(result));
  }
}

std::optional<PointerAttributes> inspect(const void* pointer) {
  unsigned type = 0;
  unsigned managed = 0;
  int device = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, attributes.size()> values{&type, &managed, &device};
  const CUresult result = driver().pointer_attributes(
      attributes.size(), attributes.data(), values.data(), reinterpret_cast<CUdeviceptr>(pointer));
  if (result != CUDA_SUCCESS || type == 0) {
    return std::nullopt;
  }
  if (managed != 0) {
    return PointerAttributes{MemoryKind::cuda_managed, device};
  }
  return PointerAttributes{type == CU_MEMORYTYPE_DEVICE ? MemoryKind::cuda : MemoryKind::host,
                           device};
}

std::optional<Allocation> shareable_allocation_at(const void* pointer) {
  unsigned shareable = 0;
  std::uint64_t id = 0;
  const std::byte* start = nullptr;
  std::size_t bytes = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                        CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                        CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, attributes.size()> values{&shareable, &id, static_cast<void*>(&start), &bytes};
  const CUresult result = driver().pointer_attributes(
      attributes.size(), attributes.data(), values.data(), reinterpret_cast<CUdeviceptr>(pointer));
  if (result != CUDA_SUCCESS || shareable == 0) {
    return std::nullopt;
  }
  return Allocation{id, {start, bytes}};
}

CUuuid uuid_of(int device) {
  CUuuid uuid{};
  check(driver().device_uuid(&uuid, device), "identifying a GPU");
  return uuid;
}

int current_device() {
  check(driver().init(0), "initialising the CUDA driver");
  CUdevice device = 0;
  return driver().device_of_context(&device) == CUDA_SUCCESS ? device : 0;
}

int device_for(const void* pointer) {
  const std::optional<PointerAttributes> info = inspect(pointer);
  return info && info->kind == MemoryKind::cuda ? info->device : current_device();
}

}  // namespace stretto::gpu
