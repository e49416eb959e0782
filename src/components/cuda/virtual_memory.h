// GPU memory that processes share by descriptor. It lasts as long as any descriptor or mapping.
#pragma once

#include <vector>

#include "base/descriptor.h"

namespace stretto::gpu {

// Sizes and offsets here are multiples of this.
std::size_t page_bytes(int device);

Descriptor create_device_memory(int device, std::size_t bytes);

// Reserved addresses, into which memory is mapped for one device to use.
class AddressRange : Pinned {
 public:
  AddressRange(int device, std::size_t bytes);
  ~AddressRange();

  Bytes bytes() const { return bytes_; }
  void map(const Descriptor& memory, std::size_t offset, std::size_t bytes);

 private:
  int device_;
  Bytes bytes_;
  std::vector<Bytes> mapped_;
};

}  // namespace stretto::gpu
