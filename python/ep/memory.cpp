#include "ep/memory.h"

#include <stretto/memory.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <span>

#include "csrc/error.h"
#include "ep/array.h"

namespace py = pybind11;

namespace stretto::python {
namespace {

using Range = std::span<std::uint8_t>;

// A cache of freed host blocks. The library returns freed pages to the system, and touching them
// anew costs ten times as much as filling them. The GIL guards this.
class SpareBlocks {
 public:
  Range take(ucc_context_h context, std::size_t bytes) {
    const auto fit = std::find_if(blocks_.begin(), blocks_.end(), [&](Range block) {
      return block.size() >= bytes && block.size() / 2 <= bytes;
    });
    if (fit == blocks_.end()) {
      void* data = nullptr;
      check(stretto_mem_alloc(context, bytes, UCC_MEMORY_TYPE_HOST, &data));
      return {static_cast<std::uint8_t*>(data), bytes};
    }
    const Range block = *fit;
    blocks_.erase(fit);
    bytes_ -= block.size();
    return block;
  }

  void give_back(ucc_context_h context, Range block) {
    blocks_.push_front(block);
    bytes_ += block.size();
    while (blocks_.size() > most_blocks || bytes_ > most_bytes) {
      bytes_ -= blocks_.back().size();
      stretto_mem_free(context, blocks_.back().data());
      blocks_.pop_back();
    }
  }

 private:
  static constexpr std::size_t most_blocks = 64;
  static constexpr std::size_t most_bytes = std::size_t{1} << 30;

  std::deque<Range> blocks_;
  std::size_t bytes_ = 0;
};

SpareBlocks& spare_blocks() {
  static auto* const blocks = new SpareBlocks;  // Tensors may be freed at any time during exit.
  return *blocks;
}

// Peer-visible host memory, which torch takes over through the buffer protocol.
class HostBlock {
 public:
  HostBlock(std::uintptr_t context, std::size_t least_bytes)
      : context_(from_address<ucc_context_h>(context)),
        range_(spare_blocks().take(context_, least_bytes)) {}
  HostBlock(const HostBlock&) = delete;
  HostBlock& operator=(const HostBlock&) = delete;
  ~HostBlock() {
    if (getpid() == process_) {  // A forked child shares the pages, and freeing discards them.
      spare_blocks().give_back(context_, range_);
    }
  }

  py::buffer_info buffer() const {
    return {range_.data(), static_cast<py::ssize_t>(range_.size())};
  }

 private:
  ucc_context_h context_;
  Range range_;
  pid_t process_ = getpid();
};

}  // namespace

void bind_memory(py::module_& module) {
  py::class_<HostBlock>(module, "HostBlock", py::buffer_protocol())
      .def(py::init<std::uintptr_t, std::size_t>())
      .def_buffer(&HostBlock::buffer);
}

}  // namespace stretto::python
