#include "support/processes.h"

#include <cstdlib>

namespace stretto::test {

void on_bare_processes(unsigned ranks, const std::function<void(const ucc_oob_coll_t&)>& body,
                       launch::LaunchOptions options) {
  if (options.deadline_seconds == 0) {
    const char* asked = std::getenv("STRETTO_TEST_DEADLINE");
    options.deadline_seconds = asked != nullptr ? std::atof(asked) : 300;
  }
  const bool had_failed = testing::Test::HasFailure();
  const int status = launch::run_local_ranks(
      ranks,
      [&](const ucc_oob_coll_t& oob) {
        setenv("UCX_NET_DEVICES", "lo", 0);
        SCOPED_TRACE(testing::Message() << "rank " << oob.oob_ep << " of " << ranks);
        body(oob);
        return testing::Test::HasFailure() && !had_failed ? EXIT_FAILURE : EXIT_SUCCESS;
      },
      options);
  EXPECT_EQ(status, 0) << "1: a rank's check failed; 124: the ranks hung; over 128: a signal";
}

void on_processes(unsigned ranks, const MemberOptions& options,
                  const std::function<void(Member&)>& body) {
  on_bare_processes(ranks, [&](const ucc_oob_coll_t& oob) {
    Member member(oob, options);
    body(member);
  });
}

void oob_barrier(const ucc_oob_coll_t& oob) {
  std::vector<char> all(oob.n_oob_eps);
  launch::oob_allgather(oob, "", all.data(), 1);
}

}  // namespace stretto::test
