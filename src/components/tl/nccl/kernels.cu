#include <algorithm>
#include <bit>

#include "components/cuda/reduce.cuh"
#include "components/tl/nccl/kernels.h"

namespace stretto::nccl {
namespace {

constexpr unsigned threads = 256;
constexpr unsigned packing_threads = 512;
constexpr std::size_t word_bytes = sizeof(std::uint64_t);

template <class T>
__device__ volatile T& as_volatile(T& location) {
  return location;
}

__device__ std::size_t thread_index() { return blockIdx.x * std::size_t{threads} + threadIdx.x; }

// A block's threads copy together.
__device__ void copy_in_block(std::byte* __restrict__ to, const std::byte* __restrict__ from,
                              std::uint32_t bytes) {
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from);
  const std::uint32_t vectors = addresses % sizeof(uint4) == 0 ? bytes / sizeof(uint4) : 0;
#pragma unroll 4
  for (std::uint32_t index = threadIdx.x; index < vectors; index += packing_threads) {
    reinterpret_cast<uint4*>(to)[index] = reinterpret_cast<const uint4*>(from)[index];
  }
#pragma unroll 4
  for (std::uint32_t index = vectors * sizeof(uint4) + threadIdx.x; index < bytes;
       index += packing_threads) {
    to[index] = from[index];
  }
}

__device__ void pack_signature(const PackedSum& packed, const Signature& own) {
  if (const std::uint32_t bit = threadIdx.x; bit < PackedSum::signature_bits) {
    const std::uint64_t element = PackedSum::bit_of(own, bit) ? packed.one : 0;
    for (std::uint32_t byte = 0; byte < packed.element_bytes; ++byte) {
      packed.buffer[bit * packed.element_bytes + byte] =
          static_cast<std::byte>(element >> 8 * byte);
    }
  }
}

// Returns whether this thread's bit of the signature agrees.
__device__ bool unpack(const PackedSum& packed, const Signature& own) {
  const auto sum_of = [&packed](std::uint32_t bit) {
    const std::uint32_t offset = bit * packed.element_bytes;
    const std::uint64_t word =
        reinterpret_cast<const std::uint64_t*>(packed.buffer)[offset / word_bytes];
    return word >> 8 * (offset % word_bytes) & ~std::uint64_t{0} >> (64 - 8 * packed.element_bytes);
  };
  const std::uint32_t bit = threadIdx.x % PackedSum::signature_bits;
  const bool is_alike = packed.agrees(own, bit, sum_of(bit), sum_of(PackedSum::lacks_history_bit));
  copy_in_block(packed.result, packed.buffer + packed.signature_bytes(), packed.bytes);
  return is_alike;
}

__global__ void __launch_bounds__(packing_threads) begin_call(CallParams params) {
  DeviceState& state = *params.state;
  const PackedSum& packed = params.packed;
  const std::uint32_t number = state.calls + 1;
  copy_in_block(packed.buffer + packed.signature_bytes(), packed.input, packed.bytes);
  params.signature.number = number;
  __syncthreads();
  if (threadIdx.x == 0) {
    state = {.own = params.signature, .sum = {}, .calls = number};
    const CurrentCall current{number, static_cast<std::uint16_t>(params.signature.call),
                              params.halts, true};
    as_volatile(params.status->timeout_seconds) = params.timeout_seconds;
    as_volatile(params.status->current) = std::bit_cast<std::uint64_t>(current);
  }
  if (!packed.empty()) {
    pack_signature(packed, params.signature);
  }
}

// The host ends the process meanwhile. If it does not, as when the process is stopped, a trap
// discards the queued work.
__device__ void halt() {
  constexpr unsigned naps = 300'000;
  for (unsigned nap = 0; nap < naps; ++nap) {
    __nanosleep(100'000);
  }
  __trap();
}

__global__ void __launch_bounds__(packing_threads) end_call(CallParams params) {
  HostStatus& status = *params.status;
  const bool is_aborted = threadIdx.x == 0 && as_volatile(status.is_aborted) != 0;
  params.signature.number = params.state->calls;
  const bool is_alike = __syncthreads_and(
      params.packed.empty() ? agrees(params.signature, params.state->sum, params.terms)
                            : unpack(params.packed, params.signature));
  if (threadIdx.x != 0) {
    return;
  }
  if (is_aborted || !is_alike) {
    if (!is_aborted) {
      as_volatile(status.has_mismatch) = 1;
    }
    __threadfence_system();
    if (params.halts) {
      halt();
    }
  }
  if (params.completion_id != 0 && !params.packed.empty()) {
    __threadfence_system();  // The host may use the result before this kernel has ended.
  }
  as_volatile(status.current) = 0;
  if (params.completion_id != 0) {
    as_volatile(status.completed) = params.completion_id;
  }
}

template <class Element, class Value = Element>
__global__ void divide(Element* values, std::size_t count, Rank ranks) {
  if (const std::size_t index = thread_index(); index < count) {
    values[index] =
        static_cast<Element>(arithmetic::Average::finish(static_cast<Value>(values[index]), ranks));
  }
}

__global__ void reduce_terms(std::byte* to, std::size_t bytes, gpu::Terms terms,
                             gpu::ReduceSpec reduce_spec) {
  const std::size_t offset = thread_index() * word_bytes;
  if (offset >= bytes) {
    return;
  }
  terms.first += thread_index();
  const std::uint64_t word = gpu::reduce_word(reduce_spec, terms);
  if (offset + word_bytes <= bytes && reinterpret_cast<std::uintptr_t>(to) % word_bytes == 0) {
    *reinterpret_cast<std::uint64_t*>(to + offset) = word;
    return;
  }
  for (std::size_t byte = 0; byte < word_bytes && offset + byte < bytes; ++byte) {
    to[offset + byte] = static_cast<std::byte>(word >> 8 * byte);
  }
}

template <class... Params>
cudaError_t launch(void (*kernel)(Params...), std::size_t thread_count, cudaStream_t stream,
                   std::type_identity_t<Params>... params) {
  void* arguments[] = {&params...};
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), divide_up(thread_count, threads),
                          std::min<std::size_t>(thread_count, threads), arguments, 0, stream);
}

cudaError_t launch_one_block(void (*kernel)(CallParams), CallParams params, cudaStream_t stream) {
  void* arguments[] = {&params};
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), 1,
                          params.packed.empty() ? 1 : packing_threads, arguments, 0, stream);
}

template <class Element, class Value = Element>
cudaError_t launch_divide_as(Bytes values, Rank ranks, cudaStream_t stream) {
  const std::size_t count = values.size() / sizeof(Element);
  return launch(divide<Element, Value>, count, stream, reinterpret_cast<Element*>(values.data()),
                count, ranks);
}

template <class... Kernels>
cudaError_t load(Kernels... kernels) {
  cudaFuncAttributes attributes{};
  return std::max({cudaFuncGetAttributes(&attributes, kernels)...});
}

}  // namespace

cudaError_t load_kernels() {
  return load(begin_call, end_call, reduce_terms, divide<__nv_bfloat16, float>, divide<float>,
              divide<double>);
}

cudaError_t launch_begin(const CallParams& params, cudaStream_t stream) {
  return launch_one_block(begin_call, params, stream);
}

cudaError_t launch_end(const CallParams& params, cudaStream_t stream) {
  return launch_one_block(end_call, params, stream);
}

cudaError_t launch_divide(Bytes values, Type type, Rank ranks, cudaStream_t stream) {
  return type == Type::bfloat16  ? launch_divide_as<__nv_bfloat16, float>(values, ranks, stream)
         : type == Type::float32 ? launch_divide_as<float>(values, ranks, stream)
                                 : launch_divide_as<double>(values, ranks, stream);
}

cudaError_t launch_reduce(Bytes to, const std::byte* terms, std::size_t stride, Rank ranks,
                          gpu::ReduceSpec reduce_spec, cudaStream_t stream) {
  const gpu::Terms words{reinterpret_cast<const std::uint64_t*>(terms),
                         static_cast<std::uint32_t>(stride / word_bytes), ranks};
  return launch(reduce_terms, divide_up(to.size(), word_bytes), stream, to.data(), to.size(), words,
                reduce_spec);
}

}  // namespace stretto::nccl
