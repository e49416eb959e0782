// The process's thread that watches every team's kernels. It calls no driver and waits for no lock,
// since any other thread may be blocked behind the very kernel that has failed.
#pragma once

namespace stretto::gpu {

class Binding;

void start_watching(Binding& binding);
void stop_watching(Binding& binding);

}  // namespace stretto::gpu
