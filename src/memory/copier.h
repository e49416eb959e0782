#pragma once

#include "memory/heap.h"

namespace stretto {

// Equally long ranges at equal distances, as a piece of each block of a buffer is.
struct Rows {
  // CUDA's limit on the pitch of a copy.
  static constexpr std::size_t longest_pitch = 2048 * mib - 1;

  Bytes operator[](std::size_t row) const { return {first.data() + row * pitch, first.size()}; }

  Bytes first;
  std::size_t count = 1;
  std::size_t pitch = 0;
};

// The interface for stream-ordered copies between one device and the host. No call waits for the
// stream, though one may wait for room in its queue. It is thread-safe.
class STRETTO_EXPORT Copier {
 public:
  virtual ~Copier() = default;

  // Host memory that every device reaches at full speed, and this device's own memory.
  virtual SlabSource& pinned_slabs() = 0;
  virtual SlabSource& device_slabs() = 0;

  // For calls that name no stream.
  virtual void* own_stream() = 0;
  virtual bool is_capturing(void* stream) = 0;

  virtual void copy(Bytes to, ConstBytes from, void* stream) = 0;
  // The words are in pinned memory. `await` blocks the stream until the word equals `value`.
  virtual void signal(std::uint32_t& word, std::uint32_t value, void* stream) = 0;
  virtual void await(std::uint32_t& word, std::uint32_t value, void* stream) = 0;

  // Throws if the device has faulted, in which case queued work will never run.
  virtual void check_health() = 0;

  // Takes one place in the stream's queue. Each side lies within one buffer.
  virtual void copy_rows(const Rows& to, const Rows& from, void* stream) = 0;
};

}  // namespace stretto
