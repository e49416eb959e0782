#include "csrc/context.h"

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>
#include <pthread.h>

#include <cstdlib>
#include <string_view>

#include "csrc/error.h"

namespace stretto::python {
namespace {

bool is_inherited = false;

// Of NCCL's four modes, 0 and 2 leave the process alive after a failure.
bool outlives_gpu_failures() {
  const char* mode = std::getenv("TORCH_NCCL_ASYNC_ERROR_HANDLING");
  const std::string_view chosen = mode != nullptr ? mode : "3";
  TORCH_CHECK_VALUE(chosen.size() == 1 && chosen >= "0" && chosen <= "3",
                    "TORCH_NCCL_ASYNC_ERROR_HANDLING is '", chosen, "', but must be 0, 1, 2 or 3");
  return chosen == "0" || chosen == "2";
}

// The prefix is the one under which PyTorch's own UCC backend reads its variables.
ucc_lib_h open_library() {
  ucc_lib_config_h config = nullptr;
  check(ucc_lib_config_read("TORCH", nullptr, &config));
  const auto release = c10::make_scope_exit([&] { ucc_lib_config_release(config); });
  if (outlives_gpu_failures()) {
    check(ucc_lib_config_modify(config, "EXIT_ON_FAILURE", "n"));
  }
  const ucc_lib_params_t params{.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE,
                                .thread_mode = UCC_THREAD_MULTIPLE};
  ucc_lib_h library = nullptr;
  check(ucc_init(&params, config, &library));
  return library;
}

// It has no OOB, since a process may belong to several worlds in its life. Each team brings one.
ucc_context_h open_context() {
  ucc_lib_h library = open_library();
  ucc_context_config_h config = nullptr;
  check(ucc_context_config_read(library, nullptr, &config));
  const auto release = c10::make_scope_exit([&] { ucc_context_config_release(config); });
  const ucc_context_params_t params{};
  ucc_context_h opened = nullptr;
  check(ucc_context_create(library, &params, config, &opened));
  pthread_atfork(nullptr, nullptr, [] { is_inherited = true; });
  return opened;
}

}  // namespace

ucc_context_h context() {
  static ucc_context_h opened = open_context();
  TORCH_CHECK(!is_inherited,
              "Stretto cannot be used in a process that was forked after its first use. "
              "Start the process with the 'spawn' or 'forkserver' method");
  return opened;
}

bool is_forked_child() { return is_inherited; }

}  // namespace stretto::python
