#include "components/mc/cuda/copier.h"

#include <map>
#include <mutex>

#include "components/cuda/primary_context.h"
#include "components/mc/cuda/device_slab.h"

namespace stretto::gpu {
namespace {

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
CUstream as_stream(void* stream) { return static_cast<CUstream>(stream); }

// A slab of pinned host memory that every GPU can access.
struct PinnedSlab : Slab {
  PinnedSlab(int ordinal, std::size_t size) : context(ordinal) {
    const PrimaryContext::Entered entered(context);
    void* memory = nullptr;
    check(driver().pin(&memory, size, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
          "pinning host memory for staging");
    bytes = {static_cast<std::byte*>(memory), size};
  }
  ~PinnedSlab() override {
    const PrimaryContext::Entered entered(context);
    driver().unpin(bytes.data());
  }

  PrimaryContext context;
};

// A source of slabs of one type for one GPU.
template <class SlabType>
class SlabFactory : public SlabSource {
 public:
  explicit SlabFactory(int device) : device_(device) {}

  // Pinned memory serves every GPU.
  int current_device() override { return std::is_same_v<SlabType, PinnedSlab> ? 0 : device_; }
  std::unique_ptr<Slab> make_slab(std::size_t least_bytes) override {
    return std::make_unique<SlabType>(device_, least_bytes);
  }

 private:
  int device_;
};

// The copier of one GPU. It enqueues copies, writes and waits on streams through the driver API.
class CudaCopier final : public Copier, NonMovable {
 public:
  explicit CudaCopier(int device) : context_(device), pinned_slabs_(device), device_slabs_(device) {
    call("creating a stream", driver().create_stream, &stream_, CU_STREAM_NON_BLOCKING);
  }
  ~CudaCopier() override {
    const PrimaryContext::Entered entered(context_);
    driver().destroy_stream(stream_);
  }

  SlabSource& pinned_slabs() override { return pinned_slabs_; }
  SlabSource& device_slabs() override { return device_slabs_; }
  void* own_stream() override { return stream_; }

  bool is_capturing(void* stream) override {
    CUstreamCaptureStatus status{};
    call("inspecting the call's stream", driver().capture_status, as_stream(stream), &status);
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  void copy(Bytes to, ConstBytes from, void* stream) override {
    call("copying a GPU buffer", driver().enqueue_copy, address_of(to.data()),
         address_of(from.data()), from.size(), as_stream(stream));
  }

  void copy_rows(const Rows& to, const Rows& from, void* stream) override {
    const CUDA_MEMCPY2D rows{.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                             .srcDevice = address_of(from.first.data()),
                             .srcPitch = from.pitch,
                             .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                             .dstDevice = address_of(to.first.data()),
                             .dstPitch = to.pitch,
                             .WidthInBytes = from.first.size(),
                             .Height = from.count};
    call("copying a GPU buffer", driver().enqueue_copy_2d, &rows, as_stream(stream));
  }

  void signal(std::uint32_t& word, std::uint32_t value, void* stream) override {
    call("marking a stream", driver().enqueue_write, as_stream(stream), address_of(&word), value,
         CU_STREAM_WRITE_VALUE_DEFAULT);
  }

  void await(std::uint32_t& word, std::uint32_t value, void* stream) override {
    call("holding a stream", driver().enqueue_wait, as_stream(stream), address_of(&word), value,
         CU_STREAM_WAIT_VALUE_EQ);
  }

  void check_health() override {
    const PrimaryContext::Entered entered(context_);
    const CUresult result = driver().query_stream(stream_);
    check(result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result, "waiting for the GPU");
  }

 private:
  template <class Function, class... Args>
  void call(std::string_view action, Function function, Args... args) const {
    const PrimaryContext::Entered entered(context_);
    check(function(args...), action);
  }

  PrimaryContext context_;
  SlabFactory<PinnedSlab> pinned_slabs_;
  SlabFactory<DeviceSlab> device_slabs_;
  CUstream stream_ = nullptr;
};

}  // namespace

std::shared_ptr<Copier> copier_of(int device) {
  static std::mutex mutex;
  static std::map<int, std::weak_ptr<Copier>> open;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Copier> copier = open[device].lock();
  if (!copier) {
    open[device] = copier = std::make_shared<CudaCopier>(device);
  }
  return copier;
}

}  // namespace stretto::gpu
