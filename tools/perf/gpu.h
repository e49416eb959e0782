#pragma once

#include <ucc/api/ucc.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/types.h"

namespace stretto::perf {

// A rank's GPU and stream, with the few CUDA calls that every operation needs. In a build without
// CUDA, making one fails.
class Gpu : NonMovable {
 public:
  // Selects device `local_rank % count()`.
  explicit Gpu(unsigned local_rank);
  ~Gpu();

  void* stream() const { return stream_; }
  void synchronize() const;

  // These act on the current device, and have finished when they return.
  static int count();
  static std::string name();
  static std::string uuid();
  static void* allocate(std::size_t bytes, ucc_memory_type_t memory);
  static void free(void* pointer);
  static void copy(void* to, const void* from, std::size_t bytes);

  // An asynchronous, stream-ordered copy.
  static void enqueue_copy(void* to, const void* from, std::size_t bytes, void* stream);

  // Captures what `body` enqueues in a CUDA graph, and returns a function that replays it.
  static std::function<void()> capture(void* stream, const std::function<void()>& body);
  static bool is_idle(void* stream);

 private:
  void* stream_ = nullptr;
};

// Throws unless `error`, a cudaError_t, is success. Only builds with CUDA have it.
void check_cuda(int error, std::string_view action);

}  // namespace stretto::perf
