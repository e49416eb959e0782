// NCCL, opened at run time so that a machine without it only lacks this transport.
#pragma once

#include <string_view>

#include "base/error.h"
#include "components/tl/nccl/abi.h"

struct CUstream_st;

namespace stretto::nccl {

// NCCL's entry points, looked up with dlsym.
class Library {
  template <class Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }
  void* address_of(const char* symbol) const;

  using Stream = CUstream_st*;
  using Reduction = Result(const void*, void*, std::size_t, Type, Operator, Handle, Stream);
  using Rooted = Result(const void*, void*, std::size_t, Type, Operator, int, Handle, Stream);
  using Broadcast = Result(const void*, void*, std::size_t, Type, int, Handle, Stream);
  using Gather = Result(const void*, void*, std::size_t, Type, Handle, Stream);
  using Transfer = Result(const void*, std::size_t, Type, int, Handle, Stream);
  using Init = Result(Handle*, int, UniqueId, int);

  void* file_;

 public:
  explicit Library(void* file) : file_(file) {}

  Result (*get_version)(int*) = find<Result(int*)>("ncclGetVersion");
  Result (*get_unique_id)(UniqueId*) = find<Result(UniqueId*)>("ncclGetUniqueId");
  Init* init_rank = find<Init>("ncclCommInitRank");
  Result (*destroy)(Handle) = find<Result(Handle)>("ncclCommDestroy");
  Result (*abort)(Handle) = find<Result(Handle)>("ncclCommAbort");
  Result (*async_error)(Handle, Result*) = find<Result(Handle, Result*)>("ncclCommGetAsyncError");
  const char* (*error_string)(Result) = find<const char*(Result)>("ncclGetErrorString");
  const char* (*last_error)(Handle) = find<const char*(Handle)>("ncclGetLastError");
  Result (*group_start)() = find<Result()>("ncclGroupStart");
  Result (*group_end)() = find<Result()>("ncclGroupEnd");
  Reduction* all_reduce = find<Reduction>("ncclAllReduce");
  Reduction* reduce_scatter = find<Reduction>("ncclReduceScatter");
  Rooted* reduce = find<Rooted>("ncclReduce");
  Broadcast* broadcast = find<Broadcast>("ncclBroadcast");
  Gather* all_gather = find<Gather>("ncclAllGather");
  Transfer* send = find<Transfer>("ncclSend");
  Transfer* receive = find<Transfer>("ncclRecv");
};

// Opens the copy that the process has loaded, or else the one on the loader's path. Returns false
// if there is none, and throws if it is too old. This does not initialise CUDA.
bool open_library();
// Only after `open_library` has returned true.
const Library& library();

// The error for a result other than success, with NCCL's own words after `action`.
Error error_of(Result result, std::string_view action);
// Throws that error, unless the call has succeeded or is in progress.
void check(Result result, std::string_view action);

}  // namespace stretto::nccl
