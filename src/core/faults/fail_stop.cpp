#include "core/faults/fail_stop.h"

#include <cstdio>
#include <cstdlib>

#include "config/core_settings.h"
#include "core/context.h"
#include "core/faults/watchdog.h"

namespace stretto {
namespace {

enum Choice : std::uint8_t { automatic, always, never };

}  // namespace

bool handles_failures(const Context& context) {
  return context.config().get(settings::exit_on_failure) == never;
}

bool stream_failures_are_fatal(const Team& team) {
  const auto choice = team.context().config().get(settings::exit_on_failure);
  return choice == always || (choice == automatic && !team.outlives_losses());
}

void end_process(Team& team, std::string_view cause) {
  team.context().watchdog().broadcast_faults();
  team.root().log_history_once();
  end_process(team.context().log(), cause);
}

void end_process(const Logger& log, std::string_view cause) {
  log.error(
      "ending the process, so that nothing uses a failed call's output: {}. A program that handles "
      "failures can set UCC_EXIT_ON_FAILURE=n",
      cause);
  std::fflush(stdout);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace stretto
