// Faults while a team between nodes admits rank 2. Ranks 0 and 1 must go on serving.
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <map>

#include "channels/model.h"
#include "ep/server.h"

namespace stretto::test {
namespace {

constexpr Rank newcomer = 2;
constexpr int max_descriptors = 256;
constexpr const char* cannot_reach_rank_1 = "it was being admitted, and cannot reach rank 1";

using SocketName = int (*)(int, sockaddr*, socklen_t*);

// Zero unless it is a TCP socket.
in_port_t port_of(int descriptor, SocketName name_of) {
  sockaddr_in address{};
  socklen_t length = sizeof address;
  const bool has_name = name_of(descriptor, reinterpret_cast<sockaddr*>(&address), &length) == 0;
  return has_name && address.sin_family == AF_INET ? address.sin_port : 0;
}

// The socket stays open, and its descriptor now names one that leads nowhere.
void silence(int socket) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
  ASSERT_GE(dup(socket), 0);
  ASSERT_EQ(dup2(ends[0], socket), socket);
}

class Admission : public OnEachTransport {
 protected:
  // `while_masked` runs on all ranks before they meet to admit the newcomer, whose team must then
  // fail with `words`.
  void expect_only_the_newcomer_masked(const std::map<std::string, std::string>& variables,
                                       const std::function<void(Server&)>& while_masked,
                                       const char* words) {
    const Exits exits = on_processes_that_may_die(Server::ranks, 100, [&](const auto& oob) {
      for (const auto& [name, value] : variables) {
        setenv(name.c_str(), value.c_str(), 1);
      }
      Server server(GetParam(), store_, oob.oob_ep, &oob);
      server.step(1, 0);
      launch::oob_barrier(oob);
      mask_the_newcomer(server);
      launch::oob_barrier(oob);
      while_masked(server);
      launch::oob_barrier(oob);
      if (server.rank() == newcomer) {
        EXPECT_EQ(stretto_ep_rejoin(server.team(), 20, nullptr), UCC_ERR_IO_ERROR);
        const char* cause = "";
        EXPECT_NE(stretto_team_status(server.team(), &cause), UCC_OK);
        EXPECT_PRED_FORMAT2(testing::IsSubstring, words, cause);
      } else {
        EXPECT_EQ(admit_once_it_waits(server), 0);
        server.step(3, 1U << newcomer);
        ++*served_;
      }
      await(server, [this] { return *served_ == 2; });
    });
    EXPECT_EQ(exits.passed, Server::ranks);
  }

  void for_sockets_to_rank_1(const std::function<void(int)>& visit) const {
    std::vector<int> sockets;
    for (int descriptor = 0; descriptor < max_descriptors; ++descriptor) {
      const in_port_t port = port_of(descriptor, getpeername);
      if (port != 0 && std::ranges::count(*ports_of_rank_1_, port) != 0) {
        sockets.push_back(descriptor);
      }
    }
    EXPECT_FALSE(sockets.empty());
    std::ranges::for_each(sockets, visit);
  }

  static void await(const Server& server, const std::function<bool()>& done) {
    for (; !done(); usleep(1000)) {
      ucc_context_progress(server.context());
    }
  }

  // Runs when the members are agreed, and before this rank contacts them.
  std::function<void()> before_set_up_ = [] {};

 private:
  void mask_the_newcomer(Server& server) {
    store_.on_request = [this](std::string_view key) {
      if (key.find("/address/0/") != std::string_view::npos) {
        has_admitted_ = true;
        before_set_up_();
      }
    };
    if (server.rank() == newcomer) {
      await(server, [&] { return server.masked() != 0; });
      return;
    }
    EXPECT_EQ(stretto_ep_mask_rank(server.team(), newcomer), UCC_OK);
    server.step(2, 1U << newcomer);
    if (server.rank() == 1) {
      before_set_up_ = [] { sleep(1); };  // So that rank 0 hears the newcomer's side first.
      for (int descriptor = 0; descriptor < max_descriptors; ++descriptor) {
        (*ports_of_rank_1_)[descriptor] = port_of(descriptor, getsockname);
      }
    }
  }

  std::uint64_t admit_once_it_waits(const Server& server) const {
    std::array<std::int32_t, Server::ranks> admitted{};
    while (!has_admitted_) {
      launch::check(stretto_ep_admit(server.team(), 20, admitted.data()), "admitting");
    }
    return std::ranges::count(admitted, 1);
  }

  FolderStore store_;
  Shared<std::array<in_port_t, max_descriptors>> ports_of_rank_1_;
  bool has_admitted_ = false;
  Shared<std::atomic<unsigned>> served_;
};

INSTANTIATE_TEST_SUITE_P(Ep, Admission, testing::Values("hier", "internode"),
                         [](const auto& info) { return std::string(info.param); });

TEST_P(Admission, ARankThatDiesIsNotReturned) {
  expect_only_the_newcomer_masked(
      {},
      [this](Server& server) {
        if (server.rank() == newcomer) {
          before_set_up_ = [] {
            report_pass();
            _exit(0);
          };
        }
      },
      /*words=*/nullptr);
}

TEST_P(Admission, ARankWhoseConnectionBreaksMasksItself) {
  expect_only_the_newcomer_masked(
      {},
      [this](Server& server) {
        if (server.rank() == newcomer) {
          before_set_up_ = [this] {
            for_sockets_to_rank_1([](int socket) { shutdown(socket, SHUT_RDWR); });
          };
        }
      },
      cannot_reach_rank_1);
}

TEST_P(Admission, ARankThatHasGivenUpOnASilentOneMasksItself) {
  expect_only_the_newcomer_masked(
      {{"UCC_PEER_TIMEOUT", "3"}},
      [this](Server& server) {
        if (server.rank() == newcomer) {
          for_sockets_to_rank_1(silence);
          await(server, [&] { return (server.masked() & 1U << 1) != 0; });
        }
      },
      cannot_reach_rank_1);
}

// Rank 0 hears both ranks, and so waits for them in the next exchange.
TEST_P(Admission, ARankWhoseMessagesAreLostMasksItself) {
  if (asked_for("STRETTO_TEST_EP_HUGE", 0) == 0) {
    GTEST_SKIP() << "it waits for 30 s: set STRETTO_TEST_EP_HUGE=1";
  }
  expect_only_the_newcomer_masked(
      {},
      [this](Server& server) {
        if (server.rank() == newcomer) {
          before_set_up_ = [this] { for_sockets_to_rank_1(silence); };
        }
      },
      cannot_reach_rank_1);
}

TEST_P(Admission, ARankWhoseProxyCannotReachAnotherIsMasked) {
  if (!on_gpu()) {
    GTEST_SKIP() << "only GPUs have a proxy";
  }
  use_nic(Nic::works);
  expect_only_the_newcomer_masked(
      {{"UCC_TL_CUDA_PARCELS_ON_GPU", "n"}},
      [](Server& server) {
        if (server.rank() == newcomer) {
          use_nic(Nic::cannot_reach_rank_1);
        }
      },
      "the trial failed on rank");  // Its own verdict or rank 1's may come first.
  use_nic(Nic::absent);
}

}  // namespace
}  // namespace stretto::test
