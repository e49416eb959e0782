// Work on a GPU stream cannot report its failure to the work enqueued after it. So unless the
// program declares that it handles such failures, the stream stays blocked and the process exits.
#pragma once

#include "base/log.h"

namespace stretto {

class Context;
class Team;

// Whether the program has declared that it handles failures, by UCC_EXIT_ON_FAILURE=n.
STRETTO_EXPORT bool handles_failures(const Context& context);
STRETTO_EXPORT bool stream_failures_are_fatal(const Team& team);
// Whether the failure of any call is fatal, stream-ordered or not.
STRETTO_EXPORT bool all_failures_are_fatal(const Context& context);

// Registers an exit handler that, for exit status 0, waits for the calls enqueued on streams, so
// that their failure is not missed. Handlers run in reverse order, so call this after CUDA has
// registered its own. Returns whether the registration succeeded.
STRETTO_EXPORT bool finish_stream_calls_at_exit();

// Tells the other ranks and logs the history first. The caller has entered the context.
[[noreturn]] STRETTO_EXPORT void end_process(Team& team, std::string_view cause);
// For a thread that cannot enter the context.
[[noreturn]] STRETTO_EXPORT void end_process(const Logger& log, std::string_view cause);

}  // namespace stretto
