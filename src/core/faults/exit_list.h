// What happens to the contexts that are still open when the program exits.
#pragma once

#include "base/types.h"

namespace stretto {

class Context;

// Their progress threads stop before UCX and CUDA are torn down, and their peers are told that this
// is no death. Nothing waits for a peer.
void remember_until_exit(Context& context);
void forget_before_exit(Context& context);

// Has an exit with status 0 first wait for the calls that are queued on streams, so that their
// failure is not missed. Handlers run in reverse order, so call it once CUDA has registered its
// own. Returns whether that worked.
STRETTO_EXPORT bool finish_stream_calls_at_exit();

}  // namespace stretto
