#include "csrc/profiler_event.h"

#include <ATen/ThreadLocalState.h>

namespace stretto::python {

ProfilerEvent::ProfilerEvent(std::string_view backend, const char* call, at::TensorList inputs,
                             bool is_async) {
  std::optional<at::StepCallbacks> callbacks =
      at::getStepCallbacksUnlessEmpty(at::RecordScope::USER_SCOPE);
  if (!callbacks) {
    return;
  }
  auto event = std::make_shared<at::RecordFunction>(std::move(*callbacks));
  if (is_async) {
    event->_setAsync();
  }
  const std::vector<c10::IValue> values(inputs.begin(), inputs.end());
  event->before(c10::str(backend, ":", call), &values);
  // The profiler keeps its state with the thread that started it.
  end_ = at::wrapPropagateTLSState([event] { event->end(); });
}

}  // namespace stretto::python
