// Stops the proxies that still run at program exit, before UCX and CUDA are torn down.
#pragma once

namespace stretto::proxy {

class Proxy;

void close_at_exit(Proxy& proxy);
void cancel_close_at_exit(Proxy& proxy);

}  // namespace stretto::proxy
