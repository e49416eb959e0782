// torch's dispatcher replaces a lazily conjugated or negated view by a resolved copy before a c10d
// operator sees it. Those operators do not declare what they write, so a result would be left in
// the copy. Views that are bound for this backend are passed on as they are, and CallBuilder
// resolves them.
#include <torch/library.h>

#include <span>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "csrc/backend.h"

namespace stretto::python {
namespace {

constexpr const char* group_argument = "process_group";

bool is_served_here(c10d::ProcessGroup& group, c10::DispatchKeySet keys) {
  const c10::DeviceType device = keys.has(c10::DispatchKey::CUDA) ? c10::kCUDA : c10::kCPU;
  const std::vector<c10::Device> devices = group.getDeviceTypes();
  return std::any_of(devices.begin(), devices.end(),
                     [&](c10::Device one) { return one.type() == device; }) &&
         dynamic_cast<Backend*>(group.getBackend(device).get()) != nullptr;
}

// What torch does for every other backend.
void resolve(c10::IValue& argument) {
  if (argument.isTensor() && argument.toTensor().defined()) {
    argument = argument.toTensor().resolve_conj().resolve_neg();
  } else if (argument.isTensorList()) {
    std::vector<at::Tensor> tensors = argument.toTensorVector();
    for (at::Tensor& tensor : tensors) {
      tensor = tensor.resolve_conj().resolve_neg();
    }
    argument = std::move(tensors);
  }
}

template <c10::DispatchKey Key>
void pass_on(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const std::span arguments = std::span(*stack).last(schema.arguments().size());
  const c10::IValue& group = arguments[schema.argumentIndexWithName(group_argument).value()];
  if (!is_served_here(*group.toCustomClass<c10d::ProcessGroup>(), keys)) {
    std::for_each(arguments.begin(), arguments.end(), resolve);
  }
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, Key), stack);
}

template <c10::DispatchKey Key>
void take_over(torch::Library& library) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.getNamespace() == "c10d" ? dispatcher.findSchema(name) : std::nullopt;
    if (op && name.overload_name.empty() && !op->hasKernelForDispatchKey(Key) &&
        op->schema().argumentIndexWithName(group_argument)) {
      library.impl(name.name.c_str(), torch::CppFunction::makeFromBoxedFunction<pass_on<Key>>());
    }
  }
}

TORCH_LIBRARY_IMPL(c10d, Conjugate, library) { take_over<c10::DispatchKey::Conjugate>(library); }
TORCH_LIBRARY_IMPL(c10d, Negative, library) { take_over<c10::DispatchKey::Negative>(library); }

}  // namespace
}  // namespace stretto::python
