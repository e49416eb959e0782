#include "launch/member.h"

#include <fmt/core.h>

namespace stretto::launch {

StatusError::StatusError(ucc_status_t status, std::string_view action)
    : std::runtime_error(fmt::format("{}: {}", action, ucc_status_string(status))),
      status(status) {}

void check(ucc_status_t status, std::string_view action) {
  if (status != UCC_OK) {
    throw StatusError(status, action);
  }
}

Member::Member(const ucc_oob_coll_t& oob, const MemberOptions& options) : oob_(oob) {
  ucc_lib_config_h lib_config = nullptr;
  check(ucc_lib_config_read(options.prefix, nullptr, &lib_config), "reading the settings");
  const std::unique_ptr<ucc_lib_config, void (*)(ucc_lib_config_h)> lib_config_owner(
      lib_config, ucc_lib_config_release);
  for (const auto& [name, value] : options.settings) {
    check(ucc_lib_config_modify(lib_config, name.c_str(), value.c_str()), "setting " + name);
  }
  const ucc_lib_params_t lib_params{.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE,
                                    .thread_mode = options.thread_mode};
  ucc_lib_h lib = nullptr;
  check(ucc_init(&lib_params, lib_config, &lib), "opening the library");
  lib_.reset(lib);

  ucc_context_config_h context_config = nullptr;
  check(ucc_context_config_read(lib, nullptr, &context_config), "reading the settings");
  const ucc_context_params_t context_params{.mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = oob};
  ucc_context_h context = nullptr;
  const ucc_status_t status = ucc_context_create(lib, &context_params, context_config, &context);
  ucc_context_config_release(context_config);
  check(status, "creating the context");
  context_.reset(context);

  if (!options.defers_team) {
    create_team();
  }
}

void Member::create_team() {
  team_.reset(make_team({.mask = UCC_TEAM_PARAM_FIELD_EP_MAP,
                         .ep_map = {.type = UCC_EP_MAP_FULL, .ep_num = size()}}));
}

ucc_team_h Member::make_team(const ucc_team_params_t& params) const {
  ucc_context_h context = context_.get();
  ucc_team_h team = nullptr;
  check(ucc_team_create_post(&context, 1, &params, &team), "creating a team");
  Owned<ucc_team> owner(team, ucc_team_destroy);
  ucc_status_t status = UCC_INPROGRESS;
  while (status == UCC_INPROGRESS) {
    status = ucc_team_create_test(team);
  }
  check(status, "creating a team");
  return owner.release();
}

ucc_status_t Member::wait(ucc_coll_req_h request) const {
  while (ucc_collective_test(request) == UCC_INPROGRESS) {
    ucc_context_progress(context());
  }
  return ucc_collective_test(request);
}

ucc_status_t Member::complete(ucc_coll_req_h request) const {
  ucc_status_t status = ucc_collective_post(request);
  if (status == UCC_OK) {
    status = wait(request);
  }
  const ucc_status_t finalized = ucc_collective_finalize(request);
  return status != UCC_OK ? status : finalized;
}

ucc_status_t Member::run(ucc_coll_args_t args, ucc_team_h team) const {
  ucc_coll_req_h request = nullptr;
  const ucc_status_t status =
      ucc_collective_init(&args, &request, team != nullptr ? team : team_.get());
  return status == UCC_OK ? complete(request) : status;
}

}  // namespace stretto::launch
