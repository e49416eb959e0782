#include "peer_memory.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "../../nic_model/model.h"
#include "component/component.h"

namespace stretto::test {
namespace {

std::mutex current_mutex;
PeerMemory* current = nullptr;

std::filesystem::path module_path() {
  const char* sysfs = std::getenv("SYSFS_PATH");
  require(sysfs != nullptr, "no model is running");
  return std::filesystem::path(sysfs) / "module/nvidia_peermem";
}

// It answers only as RdmaMemory, beside the device's own component.
class PeerMemoryComponent final : public MemoryComponent, public RdmaMemory {
 public:
  std::string_view name() const override { return "peer memory"; }
  MemoryKind kind() const override { return MemoryKind::host; }
  bool available() override { return true; }
  std::optional<MemoryKind> classify(const void* /*pointer*/) override { return std::nullopt; }
  std::unique_ptr<Slab> make_slab(std::size_t /*least_bytes*/) override { return nullptr; }

  std::optional<Allocation> allocation_at(const void* pointer) override {
    const std::lock_guard lock(current_mutex);
    return current != nullptr ? current->allocation_at(pointer) : std::nullopt;
  }
  Descriptor export_dma_buf(ConstBytes pages) override { return current->export_dma_buf(pages); }
};

}  // namespace

void load_peer_memory_driver() {
  std::filesystem::create_directories(module_path());
  std::ofstream(module_path() / "version") << "model\n";
}

void register_peer_memory_component() { register_component(*new PeerMemoryComponent); }

PeerMemory::PeerMemory(Device& device) : device_(device) {
  const std::lock_guard lock(current_mutex);
  current = this;
}

PeerMemory::~PeerMemory() {
  const std::lock_guard lock(current_mutex);
  current = nullptr;
}

std::byte* PeerMemory::allocate(std::size_t bytes) {
  std::byte* memory = nullptr;
  if (next_ == buffers_.size()) {
    memory = device_.allocate(bytes);
    memory = device_.host_alias_of(memory) != nullptr ? memory : device_.allocate_pinned(bytes);
  }
  const std::lock_guard lock(mutex_);
  if (memory != nullptr) {
    buffers_.push_back({{memory, bytes}, 0});
  }
  Buffer& buffer = buffers_[next_++];
  require(buffer.bytes.size() == bytes, "an address is reused for another size");
  buffer.id = buffer.id != 0 ? buffer.id : ++last_id_;
  return buffer.bytes.data();
}

// CUDA's own copy between two host buffers makes the caller wait for the stream.
void PeerMemory::copy(Bytes to, ConstBytes from) {
  device_.enqueue([target = alias_of(to.data()), source = alias_of(from.data()),
                   bytes = from.size()] { std::memcpy(target, source, bytes); });
}

void PeerMemory::free_all() {
  const std::lock_guard lock(mutex_);
  for (Buffer& buffer : buffers_) {
    buffer.id = 0;
  }
  rewind();
}

std::optional<RdmaMemory::Allocation> PeerMemory::allocation_at(const void* pointer) {
  const std::lock_guard lock(mutex_);
  for (const auto& [bytes, id] : buffers_) {
    if (id != 0 && bytes.data() <= pointer && pointer < bytes.data() + bytes.size()) {
      return RdmaMemory::Allocation{has_ids ? id : 0, bytes};
    }
  }
  return std::nullopt;
}

void* PeerMemory::alias_of(const void* address) const {
  void* alias = device_.host_alias_of(static_cast<const std::byte*>(address));
  return alias != nullptr ? alias : const_cast<void*>(address);
}

Descriptor PeerMemory::export_dma_buf(ConstBytes pages) {
  require(has_dma_buf, "the driver has no dma-buf");
  const nic_model::DmaBuf contents{reinterpret_cast<std::uintptr_t>(alias_of(pages.data())),
                                   pages.size()};
  require((contents.address | contents.bytes) % getpagesize() == 0, "these are not whole pages");
  Descriptor file = Descriptor::anonymous_file("dma-buf", 0);
  require(write(file.get(), &contents, sizeof contents) == sizeof contents, "writing a dma-buf");
  ++registrations;
  return file;
}

void* PeerMemory::pin(void* address) {
  if (!std::filesystem::exists(module_path()) || !allocation_at(address)) {
    return address;
  }
  ++registrations;
  return alias_of(address);
}

}  // namespace stretto::test

// This program's definition comes before libibverbs', for the transport too.
[[gnu::visibility("default")]] ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length,
                                                        std::uint64_t iova, unsigned access) {
  static const auto next =
      reinterpret_cast<decltype(&ibv_reg_mr_iova2)>(dlsym(RTLD_NEXT, "ibv_reg_mr_iova2"));
  using stretto::test::current;
  return next(pd, current != nullptr ? current->pin(addr) : addr, length, iova, access);
}
