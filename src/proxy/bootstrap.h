// The collective set-up of a team's device channels.
#pragma once

#include "proxy/channels.h"
#include "proxy/ipc_route.h"
#include "proxy/network_route.h"

namespace stretto::proxy {

// The state and the routes that bootstrap creates and a proxy then owns.
struct ProxyResources {
  std::shared_ptr<ProxyState> state;  // The proxy of the team's next generation takes it over.
  std::unique_ptr<IpcRoute> ipc;
  std::unique_ptr<NetworkRoute> network;
  std::vector<Route*> route_to;  // By rank. Null where there is no channel.
};

// Collective: it throws as Channels::open does. It keeps `resources.state`, if there is one.
Steps bootstrap_channels(Team& team, const Options& options, ProxyResources& resources);

}  // namespace stretto::proxy
