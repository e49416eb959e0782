// Checks the arguments of the expert-parallel functions, and fills in their defaults.
#pragma once

#include <algorithm>
#include <cstring>

#include "api/boundary.h"
#include "ep/handle.h"

namespace stretto::api {

// Copies a struct that begins with its size. A caller built against a later header passes a longer
// one, which is fine as long as it asks for nothing that this release lacks.
template <class Args>
Args read_sized(const Args* pointer, const char* argument) {
  constexpr std::size_t most_bytes = 4 * kib;
  const std::size_t size = not_null(pointer, argument).struct_size;
  require(size >= sizeof(Args) && size <= most_bytes,
          "{}->struct_size is {}, but must be the struct's sizeof, which is {} in this release",
          argument, size, sizeof(Args));
  const auto* bytes = reinterpret_cast<const unsigned char*>(pointer);
  if (std::any_of(bytes + sizeof(Args), bytes + size, [](unsigned char byte) { return byte; })) {
    fail(UCC_ERR_NOT_SUPPORTED, "{} sets a field past the {} bytes that this release knows",
         argument, sizeof(Args));
  }
  Args args;
  std::memcpy(&args, pointer, sizeof args);
  return args;
}

void check_count(const stretto_ep_count_args_t& args, const Team& team);
void check_plan(stretto_ep_plan_args_t& args, const Team& team);
ep::RowFormat check_dispatch(stretto_ep_dispatch_args_t& args, const ep::Handle& handle);
ep::RowFormat check_combine(const stretto_ep_combine_args_t& args, const ep::Handle& handle);

}  // namespace stretto::api
