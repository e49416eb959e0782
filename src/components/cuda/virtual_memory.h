// GPU memory that processes share by file descriptor. It lasts as long as any descriptor or
// mapping.
#pragma once

#include <map>

#include "base/descriptor.h"

namespace stretto::gpu {

// The allocation granularity. Sizes and offsets in this file are multiples of it.
std::size_t page_bytes(int device);

// A reserved range of virtual addresses, into which memory is mapped for one device.
class AddressRange : NonMovable {
 public:
  AddressRange(int device, std::size_t bytes);
  ~AddressRange();

  Bytes bytes() const { return bytes_; }
  // Maps new memory, or another process's.
  void create(std::size_t offset, std::size_t bytes);
  void map(const Descriptor& memory, std::size_t offset, std::size_t bytes);
  // Exports the memory that `create` mapped at `offset`.
  Descriptor share(std::size_t offset) const;
  // It does not wait for kernels.
  void unmap(std::size_t offset);

 private:
  struct Mapped {
    std::size_t bytes;
    unsigned long long handle;
  };

  void adopt(std::size_t offset, Mapped memory);

  int device_;
  Bytes bytes_;
  std::map<std::size_t, Mapped> mapped_;  // By offset.
};

}  // namespace stretto::gpu
