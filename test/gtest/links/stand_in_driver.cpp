// The part of libcuda.so.1 that describes GPUs and makes contexts. It sees only the visible GPUs.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <algorithm>

#include "links/machine.h"

using stand_in::machine;
using stand_in::Path;

stand_in::Machine& stand_in::machine() {
  static Machine described;
  return described;
}

namespace {

bool exists(CUdevice device) { return device >= 0 && device < std::ssize(machine().visible); }

// A context is the address of one of these.
char primary_context = 0;
char second_context = 0;
thread_local CUcontext current_context = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuGetErrorString(CUresult /*error*/, const char** words) {
  *words = "the stand-in refuses";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = static_cast<int>(machine().visible.size());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  if (!exists(device)) {
    return CUDA_ERROR_INVALID_DEVICE;
  }
  *std::ranges::copy(stand_in::uuid_start, uuid->bytes).out =
      static_cast<char>(machine().visible[device]);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetP2PAttribute(int* value, CUdevice_P2PAttribute attribute, CUdevice from,
                                 CUdevice to) {
  if (!exists(from) || !exists(to) || from == to) {
    return CUDA_ERROR_INVALID_DEVICE;
  }
  const Path path = machine().path(machine().visible[from], machine().visible[to]);
  *value = attribute == CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED ? path != Path::none
                                                                 : path == Path::nvlink;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = reinterpret_cast<CUcontext>(&primary_context);
  return exists(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

[[gnu::visibility("default")]] CUresult cuCtxCreate_v2(CUcontext* context, unsigned /*flags*/,
                                                       CUdevice device) {
  if (!exists(device)) {
    return CUDA_ERROR_INVALID_DEVICE;
  }
  if (machine().second_context_error != 0) {
    return static_cast<CUresult>(machine().second_context_error);
  }
  *context = current_context = reinterpret_cast<CUcontext>(&second_context);
  return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit /*limit*/, size_t /*value*/) { return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext* /*context*/) { return cuCtxSetCurrent(nullptr); }

CUresult cuCtxSetCurrent(CUcontext context) {
  current_context = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current_context;
  return CUDA_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
