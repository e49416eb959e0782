// The Device for CPU threads. The proxy thread makes the copies itself.
#include <cstring>
#include <deque>
#include <vector>

#include "component/proxy_device.h"

namespace stretto::proxy {
namespace {

// A copy queue that copies synchronously.
class HostQueue final : public CopyQueue {
 public:
  void start(std::span<const Copy> batch) override {
    for (const Copy& copy : batch) {
      std::memmove(copy.to, copy.from, copy.bytes);
    }
    ++ended_;
  }
  std::uint64_t ended() override { return ended_; }

 private:
  std::uint64_t ended_ = 0;
};

class HostDevice final : public Device {
 public:
  MemoryKind kind() const override { return MemoryKind::host; }
  std::string pci_address() const override { return {}; }
  MemoryKind classify(ConstBytes /*region*/) const override { return MemoryKind::host; }

  std::byte* allocate(ConstBytes contents) override {
    return allocations_.emplace_back(contents.begin(), contents.end()).data();
  }
  void write(std::byte* memory, ConstBytes contents) override {
    std::memcpy(memory, contents.data(), contents.size());
  }
  std::byte* pin(Bytes host) override { return host.data(); }
  std::byte* map(const Descriptor& slab, std::size_t bytes) override {
    return mappings_.emplace_back(slab, 0, bytes).bytes().data();
  }

  std::unique_ptr<CopyQueue> open_queue() override { return std::make_unique<HostQueue>(); }

 private:
  std::deque<std::vector<std::byte>> allocations_;
  std::deque<Mapping> mappings_;
};

}  // namespace

std::unique_ptr<Device> open_host_device() { return std::make_unique<HostDevice>(); }

}  // namespace stretto::proxy
