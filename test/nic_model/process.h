// The fabric's view of other processes' memory, and of the big-endian fields in it.
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <cstdint>
#include <span>
#include <vector>

namespace nic_model {

using Data = std::vector<std::uint8_t>;
using DataView = std::span<const std::uint8_t>;

inline std::uint64_t big_endian(DataView data, std::size_t offset, std::size_t bytes) {
  std::uint64_t value = 0;
  for (const std::uint8_t byte : data.subspan(offset, bytes)) {
    value = value << 8 | byte;
  }
  return value;
}

inline void set_big_endian(std::span<std::uint8_t> data, std::size_t offset, std::size_t bytes,
                           std::uint64_t value) {
  for (std::size_t place = offset + bytes; place > offset; value >>= 8) {
    data[--place] = static_cast<std::uint8_t>(value);
  }
}

// Access to another process's memory. Both calls return false if the process or the memory is gone.
struct Process {
  bool read(std::uint64_t address, void* to, std::size_t bytes) const {
    const iovec here{to, bytes};
    const iovec there{reinterpret_cast<void*>(address), bytes};
    return process_vm_readv(pid, &here, 1, &there, 1, 0) == static_cast<ssize_t>(bytes);
  }

  bool write(std::uint64_t address, const void* from, std::size_t bytes) const {
    const iovec here{const_cast<void*>(from), bytes};
    const iovec there{reinterpret_cast<void*>(address), bytes};
    return process_vm_writev(pid, &here, 1, &there, 1, 0) == static_cast<ssize_t>(bytes);
  }

  pid_t pid = 0;
};

}  // namespace nic_model
