#include "support/fatal.h"

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

namespace stretto::test {
namespace {

struct Shared {
  std::atomic<bool> has_run;
  std::atomic<pid_t> first_rank;
};

Shared* shared = nullptr;

}  // namespace

void stay_until_rank_0_ends() {
  while (shared->first_rank == 0 || kill(shared->first_rank, 0) == 0) {
    usleep(10'000);
  }
  _exit(EXIT_SUCCESS);
}

void expect_rank_0_to_be_ended(
    unsigned ranks, std::string_view words,
    const std::function<void(const ucc_oob_coll_t&, std::atomic<bool>& has_run)>& body) {
  shared =
      new (mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
          Shared{};
  const std::string log_path = testing::TempDir() + "stretto-fatal-" + std::to_string(getpid());
  const int status = launch::run_local_ranks(
      ranks,
      [&](const ucc_oob_coll_t& oob) {
        setenv("UCX_NET_DEVICES", "lo", 0);
        setenv("UCC_LOG_FILE", oob.oob_ep == 0 ? log_path.c_str() : "/dev/null", 1);
        if (oob.oob_ep == 0) {
          shared->first_rank = getpid();
        }
        body(oob, shared->has_run);
        return EXIT_SUCCESS;
      },
      {.stop_on_failure = false, .deadline_seconds = 100});
  std::ifstream file(log_path);
  const std::string log(std::istreambuf_iterator<char>(file), {});
  unlink(log_path.c_str());
  EXPECT_EQ(status, EXIT_FAILURE);
  EXPECT_FALSE(shared->has_run);
  const std::size_t last_words = log.find("ending the process");
  EXPECT_THAT(log.substr(std::min(last_words, log.size())), testing::HasSubstr(std::string(words)))
      << log;
  munmap(shared, sizeof(Shared));
}

}  // namespace stretto::test
