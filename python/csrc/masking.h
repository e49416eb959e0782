// Python bindings of the calls that mask a team's ranks and take them back.
#pragma once

#include <pybind11/pybind11.h>

#include "csrc/team.h"

namespace stretto::python {

void bind_masking(pybind11::class_<Team, std::shared_ptr<Team>>& team);

}  // namespace stretto::python
