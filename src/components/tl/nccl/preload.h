#pragma once

#include <atomic>

namespace stretto::nccl {

// Makes NCCL load its kernels on a GPU, once for the process and on a thread of its own. The result
// becomes true when that has ended. A failure is ignored, since the first communicator repeats it.
const std::atomic<bool>& preload_kernels(int device);

// Another communicator has run. Freeing one made for loading would wait for that one's receives.
void note_loaded_kernels(int device);

}  // namespace stretto::nccl
