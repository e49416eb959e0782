#include "components/tl/nccl/stream_operations.h"

#include <utility>

#include "components/cuda/wrappers.h"
#include "components/tl/nccl/communicator.h"

namespace stretto::nccl {
namespace {

constexpr std::string_view enqueueing = "enqueueing an NCCL call";

}  // namespace

// A group that stayed open would swallow the thread's later NCCL calls.
StreamOperations::~StreamOperations() {
  if (is_in_group_) {
    library().group_end();
  }
}

void StreamOperations::open_group() {
  if (is_in_group_) {
    return;
  }
  check(library().group_start(), enqueueing);
  is_in_group_ = true;
  if (DeviceState* state = std::exchange(unsummed_, nullptr)) {
    check(library().all_reduce(&state->own, &state->sum, sizeof(Signature) / sizeof(std::uint64_t),
                               Type::uint64, Operator::sum, handle_, stream_),
          enqueueing);
  }
}

template <class Function, class... Arguments>
void StreamOperations::add(Function function, Arguments... arguments) {
  open_group();
  check(function(arguments..., handle_, stream_), enqueueing);
}

void StreamOperations::end_group() {
  if (std::exchange(is_in_group_, false)) {
    complete(handle_, library().group_end(), enqueueing);
  }
}

void StreamOperations::finish() {
  if (unsummed_ != nullptr) {
    open_group();
  }
  end_group();
}

void StreamOperations::send(Rank to, ConstBytes data) {
  add(library().send, data.data(), data.size(), Type::uint8, static_cast<int>(to));
}

void StreamOperations::receive(Rank from, Bytes data) {
  add(library().receive, data.data(), data.size(), Type::uint8, static_cast<int>(from));
}

void StreamOperations::broadcast(Rank root, ConstBytes from, Bytes to) {
  add(library().broadcast, from.data(), to.data(), to.size(), Type::uint8, static_cast<int>(root));
}

void StreamOperations::all_gather(ConstBytes from, Bytes to) {
  add(library().all_gather, from.data(), to.data(), from.size(), Type::uint8);
}

void StreamOperations::all_reduce(ConstBytes from, Bytes to, const NativeReduction& reduction) {
  add(library().all_reduce, from.data(), to.data(), from.size() / reduction.element_bytes,
      reduction.type, reduction.op);
}

void StreamOperations::reduce(Rank root, ConstBytes from, Bytes to,
                              const NativeReduction& reduction) {
  add(library().reduce, from.data(), to.data(), from.size() / reduction.element_bytes,
      reduction.type, reduction.op, static_cast<int>(root));
}

void StreamOperations::reduce_scatter(ConstBytes from, Bytes to, const NativeReduction& reduction) {
  add(library().reduce_scatter, from.data(), to.data(), to.size() / reduction.element_bytes,
      reduction.type, reduction.op);
}

void StreamOperations::copy(Bytes to, ConstBytes from) {
  end_group();
  gpu::check(cudaMemcpyAsync(to.data(), from.data(), from.size(), cudaMemcpyDefault, stream_),
             "copying a GPU buffer");
}

void StreamOperations::divide(Bytes values, Type type) {
  end_group();
  gpu::check(launch_divide(values, type, ranks_, stream_), "launching a kernel");
}

void StreamOperations::reduce_terms(Bytes to, const std::byte* terms, std::size_t stride) {
  end_group();
  gpu::check(launch_reduce(to, terms, stride, ranks_, reduce_spec_, stream_), "launching a kernel");
}

}  // namespace stretto::nccl
