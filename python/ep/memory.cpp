#include "ep/memory.h"

#include <stretto/memory.h>
#include <unistd.h>

#include "csrc/error.h"
#include "ep/array.h"

namespace py = pybind11;

namespace stretto::python {
namespace {

// Peer-visible host memory, which torch takes over through the buffer protocol.
class HostBlock {
 public:
  HostBlock(std::uintptr_t context, std::size_t bytes)
      : context_(from_address<ucc_context_h>(context)), bytes_(bytes) {
    check(stretto_mem_alloc(context_, bytes, UCC_MEMORY_TYPE_HOST, &data_));
  }
  HostBlock(const HostBlock&) = delete;
  HostBlock& operator=(const HostBlock&) = delete;
  ~HostBlock() {
    if (getpid() == process_) {  // A forked child shares the pages, and freeing discards them.
      stretto_mem_free(context_, data_);
    }
  }

  py::buffer_info buffer() const {
    return {static_cast<std::uint8_t*>(data_), static_cast<py::ssize_t>(bytes_)};
  }

 private:
  ucc_context_h context_;
  std::size_t bytes_;
  void* data_ = nullptr;
  pid_t process_ = getpid();
};

ucc_context_h pool_context = nullptr;

}  // namespace

// What torch's pluggable allocator calls, with the right device current and without the GIL.
extern "C" [[gnu::visibility("default")]] void* stretto_torch_allocate(std::size_t bytes,
                                                                       int /*device*/,
                                                                       void* /*stream*/) {
  void* data = nullptr;
  stretto_mem_alloc(pool_context, bytes, UCC_MEMORY_TYPE_CUDA, &data);
  return data;
}

extern "C" [[gnu::visibility("default")]] void stretto_torch_free(void* data, std::size_t /*bytes*/,
                                                                  int /*device*/,
                                                                  void* /*stream*/) {
  stretto_mem_free(pool_context, data);
}

void bind_memory(py::module_& module) {
  py::class_<HostBlock>(module, "HostBlock", py::buffer_protocol())
      .def(py::init<std::uintptr_t, std::size_t>())
      .def_buffer(&HostBlock::buffer);
  module.def("set_pool_context",
             [](std::uintptr_t context) { pool_context = from_address<ucc_context_h>(context); });
}

}  // namespace stretto::python
