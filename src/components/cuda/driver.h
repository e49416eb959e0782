// The CUDA driver, opened at run time so that a machine without one only lacks GPU support.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <optional>
#include <string_view>

#include "memory/kind.h"

// The inner macro spells a function as cuda.h renames it, such as cuCtxPushCurrent_v2.
#define STRETTO_DRIVER_SYMBOL(name) reinterpret_cast<decltype(&(name))>(find(#name))
#define STRETTO_DRIVER_FUNCTION(member, name) decltype(&(name)) member = STRETTO_DRIVER_SYMBOL(name)

namespace stretto::gpu {

// The CUDA driver's entry points, looked up with dlsym.
class Driver {
  void* find(const char* symbol);

  void* library_;
  bool complete_ = true;

 public:
  explicit Driver(void* library) : library_(library) {}
  bool complete() const { return complete_; }

  STRETTO_DRIVER_FUNCTION(init, cuInit);
  STRETTO_DRIVER_FUNCTION(error_string, cuGetErrorString);
  STRETTO_DRIVER_FUNCTION(pointer_attributes, cuPointerGetAttributes);
  STRETTO_DRIVER_FUNCTION(device_attribute, cuDeviceGetAttribute);
  STRETTO_DRIVER_FUNCTION(count_devices, cuDeviceGetCount);
  STRETTO_DRIVER_FUNCTION(device_uuid, cuDeviceGetUuid_v2);
  STRETTO_DRIVER_FUNCTION(peer_attribute, cuDeviceGetP2PAttribute);
  // CUDA 12 and 13 give cuCtxCreate different parameters, and every driver has this version.
  PFN_cuCtxCreate_v3020 create_context =
      reinterpret_cast<PFN_cuCtxCreate_v3020>(find("cuCtxCreate_v2"));
  STRETTO_DRIVER_FUNCTION(pop_context, cuCtxPopCurrent);
  STRETTO_DRIVER_FUNCTION(set_limit, cuCtxSetLimit);
  STRETTO_DRIVER_FUNCTION(get_context, cuCtxGetCurrent);
  STRETTO_DRIVER_FUNCTION(set_context, cuCtxSetCurrent);
  STRETTO_DRIVER_FUNCTION(device_of_context, cuCtxGetDevice);
  STRETTO_DRIVER_FUNCTION(retain_primary_context, cuDevicePrimaryCtxRetain);
  STRETTO_DRIVER_FUNCTION(release_primary_context, cuDevicePrimaryCtxRelease);
  STRETTO_DRIVER_FUNCTION(exchange_capture_mode, cuThreadExchangeStreamCaptureMode);
  STRETTO_DRIVER_FUNCTION(pin, cuMemHostAlloc);
  STRETTO_DRIVER_FUNCTION(unpin, cuMemFreeHost);
  STRETTO_DRIVER_FUNCTION(create_stream, cuStreamCreate);
  STRETTO_DRIVER_FUNCTION(destroy_stream, cuStreamDestroy);
  STRETTO_DRIVER_FUNCTION(query_stream, cuStreamQuery);
  STRETTO_DRIVER_FUNCTION(capture_status, cuStreamIsCapturing);
  STRETTO_DRIVER_FUNCTION(enqueue_copy, cuMemcpyAsync);
  STRETTO_DRIVER_FUNCTION(enqueue_write, cuStreamWriteValue32);
  STRETTO_DRIVER_FUNCTION(enqueue_wait, cuStreamWaitValue32);
  STRETTO_DRIVER_FUNCTION(enqueue_batch, cuStreamBatchMemOp);
  STRETTO_DRIVER_FUNCTION(granularity, cuMemGetAllocationGranularity);
  STRETTO_DRIVER_FUNCTION(create, cuMemCreate);
  STRETTO_DRIVER_FUNCTION(release, cuMemRelease);
  STRETTO_DRIVER_FUNCTION(export_handle, cuMemExportToShareableHandle);
  STRETTO_DRIVER_FUNCTION(import_handle, cuMemImportFromShareableHandle);
  STRETTO_DRIVER_FUNCTION(reserve, cuMemAddressReserve);
  STRETTO_DRIVER_FUNCTION(unreserve, cuMemAddressFree);
  STRETTO_DRIVER_FUNCTION(map, cuMemMap);
  STRETTO_DRIVER_FUNCTION(unmap, cuMemUnmap);
  STRETTO_DRIVER_FUNCTION(set_access, cuMemSetAccess);
  STRETTO_DRIVER_FUNCTION(export_range, cuMemGetHandleForAddressRange);
  STRETTO_DRIVER_FUNCTION(enqueue_copy_2d, cuMemcpy2DAsync);
};

// Neither of these initialises the driver. `driver` may be called only if `has_driver` is true.
bool has_driver();
const Driver& driver();

// Throws on an error, with the driver's message after `action`, such as "mapping GPU memory".
void check(CUresult result, std::string_view action);

// What the driver reports about a pointer.
struct PointerAttributes {
  MemoryKind kind;  // Pinned host memory is `host`.
  int device;
};

// Returns nothing for memory that CUDA does not know. It creates no context, and returns at once if
// the program has not initialised the driver.
std::optional<PointerAttributes> inspect(const void* pointer);

// The range that one cudaMalloc returned. Its `id` is never reused within a process.
struct Allocation {
  std::uint64_t id;
  ConstBytes range;
};

// Returns nothing for memory that CUDA IPC cannot share, such as managed memory or an expandable
// segment.
std::optional<Allocation> shareable_allocation_at(const void* pointer);

// Tells MIG instances apart.
CUuuid uuid_of(int device);

// The calling thread's device, or device 0 if it has selected none.
int current_device();
// The device that holds `pointer`, or else the current one.
int device_for(const void* pointer);

}  // namespace stretto::gpu
