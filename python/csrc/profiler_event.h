#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <functional>
#include <string_view>

namespace stretto::python {

// An operation's event in torch's profiler, named as in "gloo:all_reduce". It costs only a test
// while no profiler runs.
class ProfilerEvent {
 public:
  ProfilerEvent() = default;
  // An asynchronous event may end on any thread. Kernels are attributed only to the other kind.
  ProfilerEvent(std::string_view backend, const char* call, at::TensorList inputs, bool is_async);

  // It does not take the GIL, as destruction may.
  void end() const {
    if (end_) {
      end_();
    }
  }

 private:
  std::function<void()> end_;
};

}  // namespace stretto::python
