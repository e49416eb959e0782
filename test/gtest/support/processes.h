// Runs the body of a test on several real processes.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "launch/local_ranks.h"
#include "launch/member.h"

namespace stretto::test {

using launch::Member;
using launch::MemberOptions;

// Forks `ranks` processes that each run `body`. A failed EXPECT or ASSERT, an exception or a crash
// on any of them fails the test, and so does a hang. UCX is kept to loopback and shared memory.
void on_processes(unsigned ranks, const MemberOptions& options,
                  const std::function<void(Member&)>& body);

// The same for a body that opens the library itself.
void on_bare_processes(unsigned ranks, const std::function<void(const ucc_oob_coll_t&)>& body,
                       launch::LaunchOptions options = {});

// Waits for all ranks without the library, which makes no progress meanwhile.
void oob_barrier(const ucc_oob_coll_t& oob);

}  // namespace stretto::test
