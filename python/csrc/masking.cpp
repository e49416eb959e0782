#include "csrc/masking.h"

#include <pybind11/chrono.h>
#include <stretto/rejoin.h>
#include <torch/csrc/utils/pybind.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "csrc/context.h"
#include "csrc/error.h"

namespace stretto::python {
namespace {

std::vector<std::int32_t> masked_ranks(const Team& team) {
  std::vector<std::int32_t> masked(team.size());
  check(stretto_ep_masked_ranks(team.handle(), masked.data()));
  return masked;
}

void copy_mask(const Team& team, const at::Tensor& masked, std::uintptr_t stream) {
  check(stretto_ep_masked_ranks_on_stream(
      team.handle(), masked.data_ptr<std::int32_t>(),
      reinterpret_cast<void*>(stream)));  // NOLINT(performance-no-int-to-ptr)
}

pybind11::bytes unique_id_of(const Team& team) {
  stretto_ep_unique_id_t id{};
  check(stretto_ep_get_unique_id(team.handle(), &id));
  return {id.bytes, sizeof id.bytes};
}

ucc_status_t compare_set(void* store, const char* key, const void* expected,
                         std::size_t expected_bytes, const void* desired, std::size_t desired_bytes,
                         void* found, std::size_t* found_bytes) noexcept {
  const auto value_at = [](const void* data, std::size_t bytes) {
    const auto* first = static_cast<const std::uint8_t*>(data);
    return std::vector<std::uint8_t>(first, first + bytes);
  };
  try {
    const std::vector<std::uint8_t> value = static_cast<c10d::Store*>(store)->compareSet(
        key, value_at(expected, expected_bytes), value_at(desired, desired_bytes));
    *found_bytes = value.size();
    std::copy_n(value.begin(), std::min<std::size_t>(value.size(), STRETTO_EP_STORE_VALUE_BYTES),
                static_cast<std::uint8_t*>(found));
    return UCC_OK;
  } catch (const std::exception& error) {
    LOG(WARNING) << "stretto: the Buffer's store has failed: " << error.what();
    return UCC_ERR_IO_ERROR;
  }
}

// The caller keeps `store` alive, as it does for `set_store`. It may be null.
std::shared_ptr<Team> replace_rank(std::string_view unique_id, int rank, c10d::Store* store,
                                   std::chrono::milliseconds timeout) {
  stretto_ep_unique_id_t id{};
  TORCH_CHECK_VALUE(unique_id.size() == sizeof id.bytes, "unique_id has ", unique_id.size(),
                    " bytes, but get_unique_id returns ", sizeof id.bytes);
  TORCH_CHECK_VALUE(rank >= 0, "rank is ", rank, ", but must not be negative");
  unique_id.copy(id.bytes, sizeof id.bytes);
  ucc_team_h team = nullptr;
  check(store != nullptr
            ? stretto_ep_replace_rank_with_store(context(), &id, rank, compare_set, store, &team)
            : stretto_ep_replace_rank(context(), &id, rank, &team));
  return std::make_shared<Team>(team, timeout);
}

template <ucc_status_t (*Call)(ucc_team_h, double, std::int32_t*)>
std::vector<std::int32_t> take_ranks_back(const Team& team, double timeout_seconds) {
  context();  // It refuses a forked child.
  std::vector<std::int32_t> admitted(team.size());
  check(Call(team.handle(), timeout_seconds, admitted.data()));
  return admitted;
}

}  // namespace

void bind_masking(pybind11::class_<Team, std::shared_ptr<Team>>& team) {
  const pybind11::call_guard<pybind11::gil_scoped_release> without_gil;
  team.def("enable_masking",
           [](const Team& self) { check(stretto_ep_enable_masking(self.handle())); })
      .def("mask_rank",
           [](const Team& self, std::uint32_t rank) {
             check(stretto_ep_mask_rank(self.handle(), rank));
           })
      .def(
          "set_store",
          [](const Team& self, c10d::Store& store) {
            check(stretto_ep_set_store(self.handle(), compare_set, &store));
          },
          without_gil)
      .def("masked_ranks", masked_ranks)
      .def("copy_mask", copy_mask, without_gil)
      .def("unique_id", unique_id_of)
      .def_static("replace_rank", replace_rank, without_gil)
      .def("rejoin", take_ranks_back<stretto_ep_rejoin>, without_gil)
      .def("admit", take_ranks_back<stretto_ep_admit>, without_gil);
}

}  // namespace stretto::python
