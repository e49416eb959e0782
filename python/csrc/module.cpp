#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include "csrc/backend.h"
#include "csrc/context.h"
#include "csrc/error.h"
#include "csrc/experts.h"
#include "csrc/flight_recorder.h"
#include "csrc/host_memory.h"
#include "csrc/masking.h"
#include "csrc/progress_thread.h"
#include "csrc/request.h"
#include "csrc/team.h"
#include "gpu/memory.h"

namespace py = pybind11;
using namespace stretto::python;

namespace {

using WithoutGil = py::call_guard<py::gil_scoped_release>;

// Returns whether the request ended within `seconds`.
bool wait_for_request(const Request& request, double seconds) {
  const Clock::time_point start = Clock::now();
  ProgressThread::instance().wait_until([&] {
    return request.has_ended() || Clock::now() - start > std::chrono::duration<double>(seconds);
  });
  return request.has_ended();
}

void bind_request(py::module_& module) {
  py::class_<Request>(module, "Request")
      .def_property_readonly("status", [](const Request& request) { return int{request.status()}; })
      .def_property_readonly("error", &Request::error)
      .def("has_ended", &Request::has_ended)
      .def("wait", wait_for_request);
  module.attr("OK") = int{UCC_OK};
  module.attr("OVERFLOW") = int{UCC_ERR_NO_RESOURCE};
  module.attr("INVALID") = int{UCC_ERR_INVALID_PARAM};
}

void bind_team(py::module_& module) {
  py::class_<Team, std::shared_ptr<Team>> bound(module, "Team");
  bound
      .def(py::init([](c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                       std::chrono::milliseconds timeout) {
        const py::gil_scoped_release released;
        return std::make_shared<Team>(std::move(store), "experts", rank, size, timeout);
      }))
      .def_property_readonly("rank", &Team::rank)
      .def_property_readonly("size", &Team::size)
      .def_property_readonly("timeout", [](const Team& team) { return in_seconds(team.timeout()); })
      .def("history", &Team::history, WithoutGil())
      .def("abort", &Team::abort, WithoutGil())
      .def("note_refusal",
           [](const Team& team, const char* reason) { team.note_refusal(reason, nullptr); })
      .def("check_health", &Team::check_health, WithoutGil());
  bind_experts(module, bound);
  bind_masking(bound);
}

void bind_backend(py::module_& module) {
  using Options = Backend::OwnOptions;
  py::class_<Options, c10d::Backend::Options, c10::intrusive_ptr<Options>>(module, "Options")
      .def("__deepcopy__",
           [](const Options& options, const py::dict& /*memo*/) { return options.clone(); });
  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init([](c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                       std::chrono::milliseconds timeout, std::vector<std::uint64_t> global_ranks,
                       std::string name_on_host, std::string name_on_gpu) {
        const py::gil_scoped_release released;
        return c10::make_intrusive<Backend>(
            std::move(store), rank, size, timeout, std::move(global_ranks),
            BackendNames{std::move(name_on_host), std::move(name_on_gpu)});
      }))
      .def_property_readonly("options", &Backend::getBackendOptions)
      .def("team", &Backend::team, WithoutGil())
      .def("new_team", &Backend::new_team, WithoutGil())
      // NCCL must be told of a pool. Stretto finds peer-visible memory by its address.
      .def(
          "register_mem_pool",
          [](const Backend& /*group*/, const py::object& /*pool*/, bool /*symm*/) {},
          py::arg("pool"), py::arg("symm") = false)
      .def(
          "deregister_mem_pool", [](const Backend& /*group*/, const py::object& /*pool*/) {},
          py::arg("pool"))
      // torch calls this on the ranks that a new group leaves out, and those have nothing to do.
      .def("perform_nocolor_split", [](const Backend& /*parent*/, const py::object& /*device*/) {});
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  module.def("progress", progress);
  module.def("stop_progress", [] { ProgressThread::instance().stop(); }, WithoutGil());
  module.def("prepare_gpu", prepare_gpu, WithoutGil());
  module.def("enter_pool", enter_pool, WithoutGil());
  module.def("leave_pool", leave_pool, WithoutGil());
  module.def("pool_allocator", pool_allocator);
  module.def("flight_records", flight_records);
  bind_host_memory(module);
  bind_request(module);
  bind_team(module);
  bind_backend(module);
}
