#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include "csrc/backend.h"
#include "csrc/context.h"
#include "csrc/progress_thread.h"
#include "csrc/team.h"
#include "gpu/memory.h"

namespace py = pybind11;
using namespace stretto::python;

namespace {

using WithoutGil = py::call_guard<py::gil_scoped_release>;

std::uintptr_t address_of(const void* handle) { return reinterpret_cast<std::uintptr_t>(handle); }

void bind_team(py::module_& module) {
  py::class_<Team, std::shared_ptr<Team>>(module, "Team")
      .def(py::init([](c10::intrusive_ptr<c10d::Store> store, const std::string& name, int rank,
                       int size, std::chrono::milliseconds timeout) {
        const py::gil_scoped_release released;
        return std::make_shared<Team>(std::move(store), name, rank, size, timeout);
      }))
      .def_property_readonly("address", [](const Team& team) { return address_of(team.handle()); })
      .def_property_readonly("rank", &Team::rank)
      .def_property_readonly("size", &Team::size)
      .def_property_readonly("timeout", [](const Team& team) { return in_seconds(team.timeout()); })
      .def("abort", &Team::abort, WithoutGil())
      .def("check_health", &Team::check_health, WithoutGil());
}

void bind_backend(py::module_& module) {
  using Options = Backend::OwnOptions;
  py::class_<Options, c10d::Backend::Options, c10::intrusive_ptr<Options>>(module, "Options")
      .def("__deepcopy__",
           [](const Options& options, const py::dict& /*memo*/) { return options.clone(); });
  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init([](c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                       std::chrono::milliseconds timeout, std::vector<std::uint64_t> global_ranks) {
        const py::gil_scoped_release released;
        return c10::make_intrusive<Backend>(std::move(store), rank, size, timeout,
                                            std::move(global_ranks));
      }))
      .def_property_readonly("options", &Backend::getBackendOptions)
      .def("new_team", &Backend::new_team, WithoutGil())
      .def("history", &Backend::history, WithoutGil())
      // torch calls this on the ranks that a new group leaves out, and those have nothing to do.
      .def("perform_nocolor_split", [](const Backend& /*parent*/, const py::object& /*device*/) {});
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  module.def("context_address", [] { return address_of(context()); });
  module.def("stop_progress", [] { ProgressThread::instance().stop(); }, WithoutGil());
  module.def("prepare_gpu", prepare_gpu, WithoutGil());
  module.def("enter_pool", enter_pool, WithoutGil());
  module.def("leave_pool", leave_pool, WithoutGil());
  module.def("pool_allocator", pool_allocator);
  bind_team(module);
  bind_backend(module);
}
