#pragma once

#include "perf/ep/workload.h"
#include "perf/job.h"

namespace stretto::perf::ep {

struct Method {
  bool with_plan = true;  // A dispatch's time includes its plan.
  bool as_graph = false;
};

// Times the workload's dispatch if it has one, and otherwise its combine, and prints the report.
void run_benchmark(const Job& job, const Workload& workload, Method method);

}  // namespace stretto::perf::ep
