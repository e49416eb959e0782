// A tensor as the C interface sees it. Reading it through Python spares this module torch's
// headers.
#pragma once

#include <pybind11/pybind11.h>
#include <ucc/api/ucc.h>

#include <cstdint>
#include <optional>

namespace stretto::python {

// A tensor or None. The Python side has checked its shape, type and device.
class Array : public pybind11::object {
 public:
  PYBIND11_OBJECT_DEFAULT(Array, object, is_anything)

  template <class T = void>
  T* data() const {
    return is_none() ? nullptr : static_cast<T*>(PyLong_AsVoidPtr(attr("data_ptr")().ptr()));
  }
  std::uint64_t length(int dimension) const { return ask("size", dimension); }
  std::uint64_t stride(int dimension) const { return ask("stride", dimension); }
  std::uint64_t elements() const { return ask("numel"); }
  std::uint64_t element_bytes() const { return ask("element_size"); }

 private:
  static bool is_anything(PyObject* /*object*/) { return true; }

  template <class... Arguments>
  std::uint64_t ask(const char* method, Arguments... arguments) const {
    return is_none() ? 0 : attr(method)(arguments...).template cast<std::uint64_t>();
  }
};

// A cudaStream_t, or nothing for a call on the CPU.
using Stream = std::optional<std::uintptr_t>;

template <class Pointer>
Pointer from_address(std::uintptr_t address) {
  return reinterpret_cast<Pointer>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline void* pointer_of(Stream stream) { return from_address<void*>(stream.value_or(0)); }

inline ucc_memory_type_t memory_of(Stream stream) {
  return stream ? UCC_MEMORY_TYPE_CUDA : UCC_MEMORY_TYPE_HOST;
}

}  // namespace stretto::python

template <>
struct pybind11::detail::handle_type_name<stretto::python::Array> {
  static constexpr auto name = const_name("Tensor | None");
};
