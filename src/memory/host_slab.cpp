// Slabs of host memory: unnamed files, whose pages come when they are first touched.
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/error.h"
#include "memory/heap.h"

namespace stretto {
namespace {

// A slab of host memory that peers can map.
struct HostSlab : Slab {
  explicit HostSlab(std::size_t size) {
    file = Descriptor::anonymous_file("stretto-heap", size);
    mapping = Mapping(file, 0, size);
    bytes = mapping.bytes();
  }

  // Small ranges stay, since they are likely to be allocated again at once.
  void discard(Bytes range) override {
    const std::size_t page = getpagesize();
    const std::size_t start = round_up(range.data() - bytes.data(), page);
    const std::size_t end = (range.data() + range.size() - bytes.data()) / page * page;
    if (end >= start + mib) {
      madvise(bytes.data() + start, end - start, MADV_REMOVE);
    }
  }

  Mapping mapping;
};

// The allocator of host slabs, which last as long as their heap.
struct HostSlabSource : SlabSource {
  bool makes_permanent_slabs() const override { return true; }

  std::unique_ptr<Slab> make_slab(std::size_t least_bytes) override {
    // The kernel would grant any size, and kill the process when it used too much.
    struct sysinfo system{};
    sysinfo(&system);
    const std::size_t installed = (system.totalram + system.totalswap) * system.mem_unit;
    if (least_bytes > installed) {
      fail(UCC_ERR_NO_MEMORY, "{} bytes are more than this machine's {}", least_bytes, installed);
    }
    return std::make_unique<HostSlab>(round_up(least_bytes, 2 * mib));
  }
};

}  // namespace

SlabSource& host_slab_source() {
  static auto* const source = new HostSlabSource;
  return *source;
}

}  // namespace stretto
