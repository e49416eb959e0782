#pragma once

#include <ucc/api/ucc.h>

#include <array>
#include <string_view>

#include "base/error.h"

// What a generic ucc_datatype_t points at, once its class bits are cleared.
struct alignas(1 << UCC_DATATYPE_SHIFT) ucc_dt_generic {
  ucc_generic_dt_ops_t ops;
  void* context;
};

namespace stretto {

struct PredefinedType {
  std::string_view name;
  std::size_t bytes;
};

inline constexpr std::array<PredefinedType, UCC_DT_PREDEFINED_LAST> predefined_types{{
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"int128", 16},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"uint128", 16},
    {"float16", 2},
    {"float32", 4},
    {"float64", 8},
    {"bfloat16", 2},
    {"float128", 16},
    {"float32_complex", 8},
    {"float64_complex", 16},
    {"float128_complex", 32},
}};

// A checked ucc_datatype_t.
class Datatype {
 public:
  Datatype() = default;
  explicit Datatype(ucc_datatype_t handle) : handle_(handle) {
    const auto type_class = handle & UCC_DATATYPE_CLASS_MASK;
    if (type_class != UCC_DATATYPE_PREDEFINED || index() >= predefined_types.size()) [[unlikely]] {
      require(type_class == UCC_DATATYPE_GENERIC && generic() != nullptr, "{:#x} is not a datatype",
              handle);
    }
  }

  ucc_datatype_t handle() const { return handle_; }

  // Null for a predefined type.
  ucc_dt_generic* generic() const {
    if ((handle_ & UCC_DATATYPE_GENERIC) == 0) [[likely]] {
      return nullptr;
    }
    return reinterpret_cast<ucc_dt_generic*>(handle_ - UCC_DATATYPE_GENERIC);
  }

  // A predefined type's place in `predefined_types`.
  std::size_t index() const { return handle_ >> UCC_DATATYPE_SHIFT; }

  bool is_integer() const { return generic() == nullptr && handle_ <= UCC_DT_UINT128; }

  bool contiguous() const {
    return generic() == nullptr || (generic()->ops.flags & UCC_GENERIC_DT_OPS_FLAG_CONTIG) != 0;
  }

  // The size of an element of a contiguous type.
  std::size_t bytes() const {
    return generic() == nullptr ? predefined_types[index()].bytes : generic()->ops.contig_size;
  }

  std::string_view name() const {
    return generic() == nullptr ? predefined_types[index()].name : "generic";
  }

 private:
  ucc_datatype_t handle_ = UCC_DT_UINT8;
};

}  // namespace stretto
