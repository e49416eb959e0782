// For a build without NVTX.
#include "core/profiler/ranges.h"

namespace stretto::profiler {

const bool attached = false;

void open_range(const Task& /*task*/) {}
void close_range(const Task& /*task*/) {}

}  // namespace stretto::profiler
