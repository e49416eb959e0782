// Checks the arguments of the expert-parallel functions, and fills in their defaults.
#pragma once

#include "api/boundary.h"
#include "ep/handle.h"

namespace stretto::api {

void check_count(const stretto_ep_count_args_t& args, const Team& team);
void check_plan(stretto_ep_plan_args_t& args, const Team& team);
ep::RowFormat check_dispatch(stretto_ep_dispatch_args_t& args, const ep::Handle& handle);
ep::SlabGaps check_received_scales(stretto_ep_dispatch_args_t& args, const ep::RowFormat& format,
                                   const ep::Handle& handle);
ep::RowFormat check_combine(const stretto_ep_combine_args_t& args, const ep::Handle& handle);

}  // namespace stretto::api
