#include <algorithm>
#include <numeric>

#include "api/handles.h"
#include "api/mpi_components.h"
#include "api/newer_versions.h"

using namespace stretto;
using namespace stretto::api;

namespace {

using Places = std::vector<std::uint64_t>;

// Freeing a team would wait for them inside the context, and so keep this rank from hearing of a
// failure on which they depend.
void await_replays(const ucc_team& handle) {
  CoreTeam* team = nullptr;
  {
    const Context::Entered entered(handle.owner);
    team = handle.team();
    if (team == nullptr || !team->has_captured() || handle.is_in_use() || !handle.owner.is_live()) {
      return;
    }
  }
  team->selection().await_replays();
}

Places first_places(std::uint64_t count) {
  Places places(count);
  std::iota(places.begin(), places.end(), 0);
  return places;
}

std::uint64_t look_up(const ucc_ep_map_t& map, std::uint64_t rank) {
  switch (number_in(map.type)) {
    case UCC_EP_MAP_FULL:
      return rank;
    case UCC_EP_MAP_STRIDED:
      return map.strided.start + rank * static_cast<std::uint64_t>(map.strided.stride);
    case UCC_EP_MAP_ARRAY:
      require(map.array.map != nullptr && (map.array.elem_size == 4 || map.array.elem_size == 8),
              "an ep_map array needs entries of 4 or 8 bytes");
      return map.array.elem_size == 4 ? static_cast<const std::uint32_t*>(map.array.map)[rank]
                                      : static_cast<const std::uint64_t*>(map.array.map)[rank];
    case UCC_EP_MAP_CB:
      return not_null(map.cb.cb, "the ep_map's callback")(rank, map.cb.cb_ctx);
    default:
      fail(UCC_ERR_INVALID_PARAM, "{} is not a type of ep_map", number_in(map.type));
  }
}

// The members' places among the context's `known` ranks. With no map or list, all of them.
Places places_of(const ucc_team_params_t& params, std::size_t known) {
  const auto has = [&](std::uint64_t field) { return (params.mask & field) != 0; };
  const std::uint64_t size = has(UCC_TEAM_PARAM_FIELD_EP_MAP)      ? params.ep_map.ep_num
                             : has(UCC_TEAM_PARAM_FIELD_TEAM_SIZE) ? params.team_size
                                                                   : known;
  require(size <= known, "the team has {} ranks, and the context knows {}. Give the team an OOB",
          size, known);
  Places places = first_places(size);
  if (has(UCC_TEAM_PARAM_FIELD_EP_MAP)) {
    for (std::uint64_t& place : places) {
      place = look_up(params.ep_map, place);
    }
  } else if (has(UCC_TEAM_PARAM_FIELD_EP_LIST)) {
    std::copy_n(&not_null(params.ep_list, "ep_list"), size, places.begin());
  } else {
    require(size == known,
            "a team of {} of the context's {} ranks needs an ep_map, an ep_list or an OOB", size,
            known);
  }
  return places;
}

std::uint64_t id_of(const ucc_team_params_t& params, Caller caller) {
  const std::uint64_t id =
      (params.mask & UCC_TEAM_PARAM_FIELD_ID) != 0 ? params.id : TeamKeys::no_id;
  const bool may_be_local =
      caller.kind() == Caller::Kind::open_mpi && (params.mask & UCC_TEAM_PARAM_FIELD_EP_MAP) != 0;
  return may_be_local ? global_communicator_id(params.ep_map).value_or(id) : id;
}

void start(ucc_team& team, const ucc_team_params_t& params) {
  const auto has = [&](std::uint64_t field) { return (params.mask & field) != 0; };
  const bool ep_is_rank = has(UCC_TEAM_PARAM_FIELD_EP) && has(UCC_TEAM_PARAM_FIELD_EP_RANGE) &&
                          params.ep_range == UCC_COLLECTIVE_EP_RANGE_CONTIG;
  if (has(UCC_TEAM_PARAM_FIELD_OOB)) {
    check_oob(params.oob);
    require(!ep_is_rank || params.ep == params.oob.oob_ep, "ep is {}, and the rank in the OOB {}",
            params.ep, params.oob.oob_ep);
    team.start(params.oob, team.order.matching());
    return;
  }
  Bootstrap& bootstrap = team.owner.bootstrap;
  const auto address_table = bootstrap.world ? bootstrap.world : bootstrap.alone();
  const Places places = places_of(params, address_table->peers.size());
  require(!ep_is_rank ||
              (params.ep < places.size() && places[params.ep] < address_table->peers.size() &&
               address_table->peers[places[params.ep]].index == 0),
          "ep is {}, which the map does not take to the caller", params.ep);
  if (has(UCC_TEAM_PARAM_FIELD_EP_LIST)) {
    team.endpoints = places;
  }
  team.start(address_table, places,
             {id_of(params, team.context().caller()), team.order.matching()});
}

}  // namespace

STRETTO_EXPORT ucc_status_t ucc_team_create_post(ucc_context_h* contexts, uint32_t num_contexts,
                                                 const ucc_team_params_t* params,
                                                 ucc_team_h* team) {
  return guarded(__func__, [&] {
    ucc_team_h& result = not_null(team, "team");
    require(num_contexts == 1, "a team takes one context, not {}", num_contexts);
    auto made = std::make_unique<ucc_team>(live(not_null(contexts, "contexts"), "the context"));
    if ((not_null(params, "params").mask & UCC_TEAM_PARAM_FIELD_ORDERING) != 0) {
      require(number_in(params->ordering) <= UCC_COLLECTIVE_INIT_AND_POST_UNORDERED,
              "{} is not an ordering", number_in(params->ordering));
      made->order = RequestOrder(params->ordering);
    } else if (made->owner.caller().is_mpi()) {
      made->order = RequestOrder::of_mpi();
    }
    made->owner.version.warn_of_unknown("ucc_team_params_t::mask", params->mask, team_fields);
    start(*made, *params);
    result = made.release();
  });
}

STRETTO_EXPORT ucc_status_t ucc_team_create_from_parent(uint64_t my_ep, uint32_t included,
                                                        ucc_team_h parent, ucc_team_h* team) {
  return guarded(__func__, [&] {
    ucc_team_h& result = not_null(team, "team");
    team_of(parent);
    auto made = std::make_unique<ucc_team>(parent->owner);
    made->order = parent->order.for_child();
    made->start(*parent, my_ep, included != 0);
    result = made.release();
  });
}

STRETTO_EXPORT ucc_status_t ucc_team_create_test(ucc_team_h team) {
  return guarded(__func__, [&] {
    context_of(&live(team, "the team").owner);
    return team->test();
  });
}

STRETTO_EXPORT ucc_status_t ucc_team_get_attr(ucc_team_h team, ucc_team_attr_t* attr) {
  return guarded(__func__, [&] {
    CoreTeam& formed = team_of(team);
    const Context::Entered entered(formed.context());
    Places& endpoints = team->endpoints;
    if (endpoints.empty()) {
      endpoints = team->labels().empty() ? first_places(formed.size()) : team->labels();
    }
    const MaskedWriter write{not_null(attr, "attr").mask};
    write(UCC_TEAM_ATTR_FIELD_POST_ORDERING, attr->ordering, team->order.declared());
    write(UCC_TEAM_ATTR_FIELD_OUTSTANDING_CALLS, attr->outstanding_colls, unlimited);
    write(UCC_TEAM_ATTR_FIELD_EP, attr->ep, endpoints[formed.rank()]);
    write(UCC_TEAM_ATTR_FIELD_EP_RANGE, attr->ep_range,
          endpoints == first_places(formed.size()) ? UCC_COLLECTIVE_EP_RANGE_CONTIG
                                                   : UCC_COLLECTIVE_EP_RANGE_NONCONTIG);
    write(UCC_TEAM_ATTR_FIELD_SYNC_TYPE, attr->sync_type, UCC_NO_SYNC_COLLECTIVES);
    write(UCC_TEAM_ATTR_FIELD_MEM_PARAMS, attr->mem_params, ucc_mem_map_params_t{});
    write(UCC_TEAM_ATTR_FIELD_SIZE, attr->size, formed.size());
    write(UCC_TEAM_ATTR_FIELD_EPS, attr->eps, endpoints.data());
  });
}

STRETTO_EXPORT ucc_status_t ucc_team_destroy(ucc_team_h team) {
  return guarded(__func__, [&] {
    ucc_context& context = live(team, "the team").owner;
    std::unique_lock(team->aborting).unlock();
    await_replays(*team);
    {
      const Context::Entered entered(context);
      team->mark_destroyed();
      context.destroyed_teams.emplace_back(team);
    }
    context.free_destroyed();
  });
}
