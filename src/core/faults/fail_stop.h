// Work on a GPU stream has no way to tell what is queued behind it that it has failed. So unless
// the program says that it handles such failures, the stream is held and the process ends.
#pragma once

#include "base/log.h"

namespace stretto {

class Context;
class Team;

// Whether the program has said so by its setting.
STRETTO_EXPORT bool handles_failures(const Context& context);
STRETTO_EXPORT bool stream_failures_are_fatal(const Team& team);

// Tells the other ranks and logs the history first. The caller has entered the context.
[[noreturn]] STRETTO_EXPORT void end_process(Team& team, std::string_view cause);
// For a thread that cannot enter it.
[[noreturn]] STRETTO_EXPORT void end_process(const Logger& log, std::string_view cause);

}  // namespace stretto
