#include "perf/buffer.h"

#include <cstdlib>
#include <map>
#include <utility>

#include "memory/copy.h"

namespace stretto::perf {
namespace {

std::shared_ptr<void> allocate_on_host(std::size_t bytes) {
  constexpr std::size_t page = 4 * kib;
  void* pointer = std::aligned_alloc(page, round_up(bytes, page));
  if (pointer == nullptr) {
    fail_with_errno(fmt::format("allocating {} bytes", bytes));
  }
  return {pointer, std::free};
}

// The driver takes milliseconds to allocate and free, and as long on every peer to map and unmap.
// So a buffer takes the shortest idle allocation that fits, as in a program's caching allocator.
// Those that are too short are freed, so a sweep holds no more than its longest size needs.
std::shared_ptr<void> allocate_on_gpu(std::size_t bytes, ucc_memory_type_t memory) {
  static std::multimap<std::size_t, void*> idle;
  if (idle.lower_bound(bytes) == idle.end()) {
    for (const auto& [size, pointer] : std::exchange(idle, {})) {
      Gpu::free(pointer);
    }
    idle.emplace(bytes, Gpu::allocate(bytes, memory));
  }
  const auto taken = idle.extract(idle.lower_bound(bytes));
  return {taken.mapped(), [size = taken.key()](void* pointer) { idle.emplace(size, pointer); }};
}

}  // namespace

Buffer::Buffer(const Job& job, std::size_t bytes, bool from_library)
    : size_(bytes), on_gpu_(job.options().on_gpu()) {
  if (bytes == 0) {
    return;
  }
  if (from_library) {
    memory_ = launch::allocate(job.member().context(), bytes, job.options().memory);
  } else if (on_gpu_) {
    memory_ = allocate_on_gpu(bytes, job.options().memory);
  } else {
    memory_ = allocate_on_host(bytes);
  }
}

void Buffer::write(ConstBytes from, std::size_t offset) const {
  transfer({data() + offset, from.size()}, from);
}

void Buffer::read(Bytes to, std::size_t offset) const {
  transfer(to, {data() + offset, to.size()});
}

void Buffer::fill(std::byte value) const {
  const std::vector<std::byte> chunk(std::min(size_, 4 * mib), value);
  for (std::size_t done = 0; done < size_; done += chunk.size()) {
    write(ConstBytes(chunk).first(std::min(chunk.size(), size_ - done)), done);
  }
}

void Buffer::transfer(Bytes to, ConstBytes from) const {
  if (on_gpu_ && !from.empty()) {
    Gpu::copy(to.data(), from.data(), from.size());
  } else {
    copy(to, from);
  }
}

}  // namespace stretto::perf
