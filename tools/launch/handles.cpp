#include "launch/handles.h"

#include <fmt/format.h>
#include <stretto/memory.h>
#include <stretto/request.h>

namespace stretto::launch {

StatusError::StatusError(ucc_status_t status, std::string_view action)
    : std::runtime_error(fmt::format("{}: {}", action, ucc_status_string(status))),
      status(status) {}

void check(ucc_status_t status, std::string_view action) {
  if (status != UCC_OK) {
    throw StatusError(status, action);
  }
}

Owned<ucc_lib_info> open_library(const Settings& settings, const char* prefix,
                                 ucc_thread_mode_t thread_mode) {
  ucc_lib_config_h config = nullptr;
  check(ucc_lib_config_read(prefix, nullptr, &config), "reading the settings");
  const std::shared_ptr<void> owner(config, ucc_lib_config_release);
  for (const auto& [name, value] : settings) {
    check(ucc_lib_config_modify(config, name.c_str(), value.c_str()), "setting " + name);
  }
  const ucc_lib_params_t params{.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE,
                                .thread_mode = thread_mode};
  ucc_lib_h lib = nullptr;
  check(ucc_init(&params, config, &lib), "opening the library");
  return {lib, ucc_finalize};
}

Owned<ucc_context> create_context(ucc_lib_h lib, const ucc_oob_coll_t* oob,
                                  const Settings& settings) {
  ucc_context_config_h config = nullptr;
  check(ucc_context_config_read(lib, nullptr, &config), "reading the settings");
  const std::shared_ptr<void> owner(config, ucc_context_config_release);
  for (const auto& [name, value] : settings) {
    check(ucc_context_config_modify(config, nullptr, name.c_str(), value.c_str()),
          "setting " + name);
  }
  ucc_context_params_t params{};
  if (oob != nullptr) {
    params = {.mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = *oob};
  }
  ucc_context_h context = nullptr;
  check(ucc_context_create(lib, &params, config, &context), "creating the context");
  return {context, ucc_context_destroy};
}

ucc_ep_map_t map_of(std::span<const unsigned> ranks) {
  return {.type = UCC_EP_MAP_ARRAY,
          .ep_num = ranks.size(),
          .array = {const_cast<unsigned*>(ranks.data()), sizeof(unsigned)}};
}

Owned<ucc_ee> create_engine(ucc_team_h team, void* stream, ucc_ee_type_t type) {
  const ucc_ee_params_t params{type, stream, sizeof stream};
  ucc_ee_h engine = nullptr;
  check(ucc_ee_create(team, &params, &engine), "creating an engine");
  return {engine, ucc_ee_destroy};
}

ucc_coll_req_h init_request(ucc_coll_args_t args, ucc_team_h team) {
  ucc_coll_req_h request = nullptr;
  check(ucc_collective_init(&args, &request, team), "init");
  return request;
}

ucc_status_t post_on_stream(ucc_ee_h engine, ucc_coll_req_h request) {
  ucc_ev_t event{.ev_type = UCC_EVENT_COMPUTE_COMPLETE, .req = request};
  const ucc_status_t status = ucc_collective_triggered_post(engine, &event);
  return status == UCC_OK ? ucc_ee_wait(engine, &event) : status;
}

std::shared_ptr<void> allocate(ucc_context_h context, std::size_t bytes, ucc_memory_type_t type) {
  void* pointer = nullptr;
  check(stretto_mem_alloc(context, bytes, type, &pointer),
        fmt::format("allocating {} bytes from the library", bytes));
  return {pointer, [context](void* block) { stretto_mem_free(context, block); }};
}

Choice choice_of(ucc_coll_req_h request) {
  const char* transport = nullptr;
  const char* algorithm = nullptr;
  check(stretto_request_choice(request, &transport, &algorithm), "describing a request");
  return {transport, algorithm};
}

}  // namespace stretto::launch
