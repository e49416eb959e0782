// How the ranks of a team set up their channels together.
#pragma once

#include "proxy/channels.h"
#include "proxy/network_route.h"
#include "proxy/node_route.h"

namespace stretto::proxy {

// All that a proxy works with.
struct Equipment {
  std::unique_ptr<Site> site;
  std::unique_ptr<NodeRoute> node;
  std::unique_ptr<NetworkRoute> network;
  std::vector<Route*> route_to;  // By rank. Null where there is no channel.
};

// Blocks until all ranks have called it, and throws on all or on none.
Equipment meet(Team& team, const Options& options);

}  // namespace stretto::proxy
