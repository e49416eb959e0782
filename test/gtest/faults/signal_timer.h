#pragma once

#include <csignal>
#include <ctime>

#include "base/error.h"

namespace stretto::test {

// The kernel sends this process `signal` after `seconds`, at whatever instruction it has reached,
// and also while it is stopped.
inline void signal_after(double seconds, int signal) {
  constexpr long second = 1'000'000'000;
  const long nanoseconds = 1 + static_cast<long>(seconds * second);  // Zero would disarm it.
  const itimerspec when{.it_value = {nanoseconds / second, nanoseconds % second}};
  sigevent event{.sigev_signo = signal, .sigev_notify = SIGEV_SIGNAL};
  timer_t timer{};
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 ||
      timer_settime(timer, 0, &when, nullptr) != 0) {
    fail_with_errno("setting a timer");
  }
}

}  // namespace stretto::test
