#include "components/cuda/virtual_memory.h"

#include "base/error.h"
#include "components/cuda/driver.h"

namespace stretto::gpu {
namespace {

constexpr auto by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

CUmemLocation location_of(int device) { return {CU_MEM_LOCATION_TYPE_DEVICE, device}; }

// Memory that other processes can import, and that a NIC can access where the GPU allows it.
CUmemAllocationProp shareable_on(int device) {
  int for_nics = 0;
  check(driver().device_attribute(
            &for_nics, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, device),
        "asking whether a NIC can reach the GPU");
  CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = by_descriptor,
                                 .location = location_of(device)};
  properties.allocFlags.gpuDirectRDMACapable = for_nics;
  return properties;
}

CUdeviceptr address_of(Bytes range) { return reinterpret_cast<CUdeviceptr>(range.data()); }

}  // namespace

std::size_t page_bytes(int device) {
  const CUmemAllocationProp properties = shareable_on(device);
  std::size_t bytes = 0;
  check(driver().granularity(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
        "asking for the GPU's page size");
  return bytes;
}

AddressRange::AddressRange(int device, std::size_t bytes) : device_(device) {
  CUdeviceptr start = 0;
  check(driver().reserve(&start, bytes, 0, 0, 0),
        fmt::format("reserving {} bytes of GPU addresses", bytes));
  bytes_ = {reinterpret_cast<std::byte*>(start), bytes};
}

// Errors are ignored, since at exit the driver may already have shut down.
AddressRange::~AddressRange() {
  while (!mapped_.empty()) {
    unmap(mapped_.begin()->first);
  }
  driver().unreserve(address_of(bytes_), bytes_.size());
}

void AddressRange::create(std::size_t offset, std::size_t bytes) {
  const CUmemAllocationProp properties = shareable_on(device_);
  CUmemGenericAllocationHandle handle = 0;
  check(driver().create(&handle, bytes, &properties, 0),
        fmt::format("allocating {} bytes on GPU {}", bytes, device_));
  adopt(offset, {bytes, handle});
}

void AddressRange::map(const Descriptor& memory, std::size_t offset, std::size_t bytes) {
  CUmemGenericAllocationHandle handle = 0;
  void* number = reinterpret_cast<void*>(static_cast<std::uintptr_t>(memory.get()));
  check(driver().import_handle(&handle, number, by_descriptor), "importing GPU memory");
  adopt(offset, {bytes, handle});
}

void AddressRange::adopt(std::size_t offset, Mapped memory) {
  const CUdeviceptr start = address_of(bytes_) + offset;
  if (const CUresult mapped = driver().map(start, memory.bytes, 0, memory.handle, 0)) {
    driver().release(memory.handle);
    check(mapped, "mapping GPU memory");
  }
  mapped_.emplace(offset, memory);
  const CUmemAccessDesc access{location_of(device_), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  if (const CUresult opened = driver().set_access(start, memory.bytes, &access, 1)) {
    unmap(offset);
    check(opened, fmt::format("giving GPU {} access to shared memory", device_));
  }
}

Descriptor AddressRange::share(std::size_t offset) const {
  int number = -1;
  check(driver().export_handle(&number, mapped_.at(offset).handle, by_descriptor, 0),
        "exporting GPU memory");
  return {number, "exporting GPU memory"};
}

void AddressRange::unmap(std::size_t offset) {
  const Mapped memory = mapped_.extract(offset).mapped();
  driver().unmap(address_of(bytes_) + offset, memory.bytes);
  driver().release(memory.handle);
}

}  // namespace stretto::gpu
