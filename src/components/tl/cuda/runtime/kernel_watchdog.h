// The kernel watchdog is one thread in each process that checks every team's kernels. It calls no
// driver function and waits for no lock, since any other thread may be blocked behind the kernel
// that has failed.
#pragma once

namespace stretto::gpu {

class GpuCommunicator;

void start_watching(GpuCommunicator& comm);
void stop_watching(GpuCommunicator& comm);

}  // namespace stretto::gpu
