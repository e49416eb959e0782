#include "csrc/address_ranges.h"

#include <ATen/EmptyTensor.h>

namespace stretto::python {

AddressRanges::Range AddressRanges::range_of(const at::Tensor& tensor) {
  const auto begin = reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
  return {begin, begin + at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(),
                                                          tensor.element_size())};
}

void AddressRanges::add(const at::Tensor& tensor, std::size_t call) {
  settle_before(call);
  if (tensor.numel() != 0) {
    latest_.push_back(range_of(tensor));
  }
}

bool AddressRanges::has_before(std::size_t call, const at::Tensor& tensor) {
  settle_before(call);
  if (earlier_.empty() || tensor.numel() == 0) {
    return false;
  }
  const Range range = range_of(tensor);
  const auto next = earlier_.upper_bound(range.begin);
  return next != earlier_.end() && next->second < range.end;
}

void AddressRanges::settle_before(std::size_t call) {
  if (std::exchange(latest_call_, call) == call) {
    return;
  }
  for (Range range : latest_) {
    for (auto next = earlier_.upper_bound(range.begin);
         next != earlier_.end() && next->second < range.end; next = earlier_.erase(next)) {
      range = {std::min(range.begin, next->second), std::max(range.end, next->first)};
    }
    earlier_.emplace(range.end, range.begin);
  }
  latest_.clear();
}

}  // namespace stretto::python
