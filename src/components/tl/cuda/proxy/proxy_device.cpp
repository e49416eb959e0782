#include "components/tl/cuda/proxy/proxy_device.h"

#include <array>

#include "components/cuda/virtual_memory.h"
#include "components/tl/cuda/proxy/copy_stream.h"
#include "components/tl/cuda/proxy/rdma_ordering.h"

namespace stretto::gpu {
namespace {

// The GPU operations that a proxy needs: allocating, pinning, mapping and copying.
class ProxyDevice final : public proxy::Device {
 public:
  explicit ProxyDevice(int ordinal) : ordinal_(ordinal), context_(ordinal) {}

  ~ProxyDevice() override {
    const PrimaryContext::Entered entered(context_);
    allocations_.clear();
    for (const ConstBytes host : pinned_) {
      cudaHostUnregister(const_cast<std::byte*>(host.data()));
    }
    mappings_.clear();
  }

  MemoryKind kind() const override { return MemoryKind::cuda; }

  std::string pci_address() const override {
    std::array<char, 32> text{};
    check(cudaDeviceGetPCIBusId(text.data(), text.size(), ordinal_), "asking where the GPU is");
    return text.data();
  }

  MemoryKind classify(ConstBytes region) const override {
    const PrimaryContext::Entered entered(context_);
    const void* const start = region.data();
    const std::optional<PointerAttributes> info = inspect(start);
    require(info && info->kind != MemoryKind::cuda_managed,
            "the region at {} is neither GPU memory nor pinned host memory", start);
    require(info->kind == MemoryKind::host || info->device == ordinal_,
            "the region at {} is on GPU {}, but the channels are on GPU {}", start, info->device,
            ordinal_);
    require(inspect(&region.back()).has_value(),
            "the region at {} has {} bytes, which is more than was allocated", start,
            region.size());
    return info->kind;
  }

  std::byte* allocate(ConstBytes contents) override {
    const PrimaryContext::Entered entered(context_);
    void* memory = nullptr;
    check(cudaMalloc(&memory, contents.size()), "allocating the FIFO's head");
    allocations_.emplace_back(memory);
    write(static_cast<std::byte*>(memory), contents);
    return static_cast<std::byte*>(memory);
  }

  void write(std::byte* memory, ConstBytes contents) override {
    const PrimaryContext::Entered entered(context_);
    const Stream stream = make_stream();
    check(cudaMemcpyAsync(memory, contents.data(), contents.size(), cudaMemcpyHostToDevice,
                          stream.get()),
          "setting the FIFO's head");
    check(cudaStreamSynchronize(stream.get()), "setting the FIFO's head");
  }

  std::byte* pin(Bytes host) override {
    const PrimaryContext::Entered entered(context_);
    check(cudaHostRegister(host.data(), host.size(),
                           cudaHostRegisterMapped | cudaHostRegisterPortable),
          fmt::format("pinning {} bytes of host memory", host.size()));
    pinned_.push_back(host);
    void* address = nullptr;
    check(cudaHostGetDevicePointer(&address, host.data(), 0), "mapping host memory on the GPU");
    return static_cast<std::byte*>(address);
  }

  std::byte* map(const Descriptor& slab, std::size_t bytes) override {
    const PrimaryContext::Entered entered(context_);
    AddressRange& range = mappings_.emplace_back(ordinal_, bytes);
    range.map(slab, 0, bytes);
    return range.bytes().data();
  }

  std::unique_ptr<proxy::CopyQueue> open_queue() override {
    const PrimaryContext::Entered entered(context_);
    copy_context_ = &CopyContext::of(ordinal_);
    return std::make_unique<CopyStream>(*copy_context_, pinned_);
  }

  void attach_thread() override {
    check(cudaSetDevice(ordinal_), "giving the proxy its GPU");
    if (copy_context_ != nullptr) {
      copy_context_->make_current();
    }
    // Otherwise this thread's calls would invalidate a graph capture in progress.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    check(cudaThreadExchangeStreamCaptureMode(&mode), "giving the proxy its GPU");
  }

  bool orders_rdma_writes() const override { return rdma_ordering_ != RdmaOrdering::impossible; }

  void flush_rdma_writes() override {
    if (rdma_ordering_ != RdmaOrdering::by_flush) {
      return;
    }
    check(cudaDeviceFlushGPUDirectRDMAWrites(cudaFlushGPUDirectRDMAWritesTargetCurrentDevice,
                                             cudaFlushGPUDirectRDMAWritesToOwner),
          "flushing the network's writes to the GPU");
  }

 private:
  int ordinal_;
  PrimaryContext context_;
  RdmaOrdering rdma_ordering_ = find_rdma_ordering([this](CUdevice_attribute attribute) {
    int value = 0;
    check(driver().device_attribute(&value, attribute, ordinal_), "asking how the GPU orders RDMA");
    return value;
  });
  const CopyContext* copy_context_ = nullptr;  // Host regions need none.
  std::vector<std::unique_ptr<void, DestroyWith<cudaFree>>> allocations_;
  std::vector<ConstBytes> pinned_;
  std::deque<AddressRange> mappings_;
};

}  // namespace

std::unique_ptr<proxy::Device> open_proxy_device(int ordinal) {
  return std::make_unique<ProxyDevice>(ordinal);
}

}  // namespace stretto::gpu
