// For tests in which the library must end a rank's process.
#pragma once

#include <atomic>
#include <string_view>

#include "support/processes.h"

namespace stretto::test {

// For tests of a program that says that it handles failures.
inline const std::pair<std::string, std::string> outliving{"EXIT_ON_FAILURE", "n"};

// Forks `ranks` processes that each run `body`. Rank 0 must end with status 1, having logged that
// and `words`. Work that it queues behind the failed call sets `has_run`, which must stay false.
// The other ranks stay until it has ended.
void expect_rank_0_to_be_ended(
    unsigned ranks, std::string_view words,
    const std::function<void(const ucc_oob_coll_t&, std::atomic<bool>& has_run)>& body);

// Blocks until rank 0 of that run has ended.
[[noreturn]] void stay_until_rank_0_ends();

}  // namespace stretto::test
