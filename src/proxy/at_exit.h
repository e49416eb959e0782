// Proxies that still run when the program exits close first, before UCX and CUDA are torn down.
#pragma once

namespace stretto::proxy {

class Proxy;

void close_at_exit(Proxy& proxy);
void leave_alone_at_exit(Proxy& proxy);

}  // namespace stretto::proxy
