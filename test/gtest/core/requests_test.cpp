// The life of a request, engines, threads, and library memory.
#include <stretto/faults.h>
#include <stretto/memory.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "algorithms/harness/run_case.h"
#include "support/calls.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

const MemberOptions shm_only{{{"TLS", "shm"}}};

TEST(Requests, ATeamOfOneCopies) {
  on_processes(1, {}, [](Member& member) {
    for (const Op op : all_collectives) {
      for (std::uint64_t seed = 0; seed < 10; ++seed) {
        run_case(member, random_case(op, 1, seed), "self/copy");
      }
    }
  });
}

TEST(Requests, BadArgumentsAreRefusedWithTheirCause) {
  on_processes(2, shm_only, [](Member& member) {
    std::array<int, 4> src{};
    std::array<int, 4> dst{};
    using Spoil = void (*)(ucc_coll_args_t&);
    const std::tuple<ucc_coll_type_t, Spoil, std::string_view> mistakes[] = {
        {UCC_COLL_TYPE_LAST, [](auto&) {}, "not a collective"},
        {UCC_COLL_TYPE_BCAST, [](auto& args) { args.root = 2; }, "the root is rank 2"},
        {UCC_COLL_TYPE_BCAST, [](auto& args) { args.src.info.buffer = nullptr; }, "is NULL"},
        {UCC_COLL_TYPE_BCAST, [](auto& args) { args.src.info.count = unlimited / 2; }, "overflow"},
        {UCC_COLL_TYPE_BCAST, [](auto& args) { args.src.info.datatype = UCC_PREDEFINED_DT(99); },
         "not a datatype"},
        {UCC_COLL_TYPE_ALLREDUCE, [](auto& args) { args.op = UCC_OP_LAST; }, "not a reduction"},
        {UCC_COLL_TYPE_ALLREDUCE, [](auto& args) { args.src.info.datatype = UCC_DT_FLOAT32; },
         "differ in datatype"},
        {UCC_COLL_TYPE_ALLTOALL, [](auto& args) { args.dst.info.count = 3; }, "do not divide"},
        {UCC_COLL_TYPE_ALLGATHER, [](auto&) {}, "sends itself 16 bytes, and expects 8"},
        {UCC_COLL_TYPE_ALLGATHERV, [](auto& args) { args.dst.info_v = {.datatype = UCC_DT_INT8}; },
         "counts is NULL"},
        {UCC_COLL_TYPE_BARRIER,
         [](auto& args) {
           args.mask |= UCC_COLL_ARGS_FIELD_ACTIVE_SET;
           args.active_set = {1, 1, 2};
         },
         "does not fit a team of 2"},
    };
    for (const auto& mistake : mistakes) {
      ucc_coll_args_t args = call_of(std::get<0>(mistake), src, dst);
      std::get<1>(mistake)(args);
      EXPECT_THAT(log_of([&] { EXPECT_EQ(member.run(args), UCC_ERR_INVALID_PARAM); }),
                  HasSubstr(std::get<2>(mistake)));
    }
    EXPECT_THAT(log_of([] { EXPECT_EQ(ucc_collective_post(nullptr), UCC_ERR_INVALID_PARAM); }),
                HasSubstr("is NULL"));
    EXPECT_EQ(member.run(call_of(UCC_COLL_TYPE_BARRIER)), UCC_OK);
  });
}

TEST(Requests, CallsOutOfTurnAreRefused) {
  on_processes(2, shm_only, [](Member& member) {
    ucc_coll_args_t barrier = call_of(UCC_COLL_TYPE_BARRIER);
    ucc_coll_req_h request = nullptr;
    ASSERT_EQ(ucc_collective_init(&barrier, &request, member.team()), UCC_OK);
    EXPECT_EQ(ucc_collective_test(request), UCC_OPERATION_INITIALIZED);
    if (member.rank() == 0) {
      ASSERT_EQ(ucc_collective_post(request), UCC_OK);
      EXPECT_THAT(log_of([&] { ucc_collective_post(request); }), HasSubstr("in progress already"));
      EXPECT_THAT(log_of([&] { ucc_collective_finalize(request); }), HasSubstr("is in progress"));
    }
    meet(member.oob());
    if (member.rank() == 1) {
      ASSERT_EQ(ucc_collective_post(request), UCC_OK);
    }
    EXPECT_EQ(member.wait(request), UCC_OK);
    EXPECT_THAT(log_of([&] { ucc_collective_post(request); }), HasSubstr("only a persistent one"));
    EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
  });
}

TEST(Requests, OneOutlivesItsTeam) {
  on_processes(2, shm_only, [](Member& member) {
    ucc_team_h team = member.make_team(all_ranks_with_id(2, 1));
    std::vector<int> values(200'000, 1);
    ucc_coll_req_h request = start(sum_in_place(values), team);
    EXPECT_EQ(ucc_team_destroy(team), UCC_OK);
    EXPECT_EQ(member.wait(request), UCC_OK);
    EXPECT_THAT(values, Each(2));
    EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
  });
}

TEST(Requests, PostsInDifferentOrdersMatchByTagOrFail) {
  for (const bool tagged : {true, false}) {
    on_processes(2, shm_only, [tagged](Member& member) {
      std::array values{1, 10};
      std::array<ucc_coll_req_h, 2> requests{};
      for (ucc_coll_id_t tag = 0; tag < 2; ++tag) {
        ucc_coll_args_t args = sum_in_place({&values[tag], 1}, UCC_COLL_ARGS_FLAG_PERSISTENT);
        args.mask |= tagged ? std::uint64_t{UCC_COLL_ARGS_FIELD_TAG} : 0;
        args.tag = tag;
        ASSERT_EQ(ucc_collective_init(&args, &requests[tag], member.team()), UCC_OK);
      }
      log_of([&] {
        ucc_collective_post(requests[member.rank()]);
        ucc_collective_post(requests[1 - member.rank()]);
        for (ucc_coll_req_h request : requests) {
          EXPECT_EQ(member.wait(request), tagged ? UCC_OK : UCC_ERR_INVALID_PARAM);
          ucc_collective_finalize(request);
        }
      });
      EXPECT_EQ(values, (tagged ? std::array{2, 20} : std::array{1, 10}));
    });
  }
}

// Each callback finalizes its own request, as Open MPI's do, and posts the next.
struct Chain {
  static void on_end(void* data, ucc_status_t status) {
    auto& chain = *static_cast<Chain*>(data);
    EXPECT_EQ(status, UCC_OK);
    EXPECT_EQ(ucc_collective_finalize(chain.request), UCC_OK);
    if (--chain.remaining > 0) {
      chain.post();
    }
  }

  void post() {
    ucc_coll_args_t args = sum_in_place({&value, 1});
    args.mask |= UCC_COLL_ARGS_FIELD_CB;
    args.cb = {on_end, this};
    EXPECT_EQ(ucc_collective_init_and_post(&args, &request, team), UCC_OK);
  }

  ucc_team_h team;
  int remaining;
  int value = 1;
  ucc_coll_req_h request = nullptr;
};

TEST(Requests, ACallbackMayFinalizeAndPost) {
  for (const ucc_thread_mode_t mode : {UCC_THREAD_SINGLE, UCC_THREAD_MULTIPLE}) {
    on_processes(2, {shm_only.settings, mode}, [](Member& member) {
      Chain chain{member.team(), 20};
      chain.post();
      while (chain.remaining > 0) {
        ucc_context_progress(member.context());
      }
      EXPECT_EQ(chain.value, 1 << 20);
    });
  }
}

TEST(Requests, ATimeoutNamesTheMissingRankAndFailsTheTeam) {
  on_processes(3, shm_only, [](Member& member) {
    if (member.rank() == 1) {
      ucc_coll_args_t barrier = call_of(UCC_COLL_TYPE_BARRIER, {}, {}, UCC_COLL_ARGS_FLAG_TIMEOUT);
      barrier.timeout = 0.05;
      EXPECT_THAT(log_of([&] { EXPECT_EQ(member.run(barrier), UCC_ERR_TIMED_OUT); }),
                  AllOf(HasSubstr("waiting for rank 0 ("), HasSubstr(", rank 2 (")));
      EXPECT_EQ(member.run(call_of(UCC_COLL_TYPE_BARRIER)), UCC_ERR_TIMED_OUT);
    }
    meet(member.oob());
    ucc_team_h fresh = member.make_team(all_ranks_with_id(3, 1));
    EXPECT_EQ(member.run(call_of(UCC_COLL_TYPE_BARRIER), fresh), UCC_OK);
    EXPECT_EQ(ucc_team_destroy(fresh), UCC_OK);
  });
}

TEST(Requests, ShortOnesLeaveOneLineOfHistoryEach) {
  on_processes(2, shm_only, [](Member& member) {
    std::array<int, 40> values{};
    for (std::size_t count = 1; count <= values.size(); ++count) {
      const auto hint = count % 3 == 0 ? 0 : std::uint64_t{UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY};
      ASSERT_EQ(member.run(sum_in_place(std::span(values).first(count), hint)), UCC_OK);
    }
    char* text = nullptr;
    ASSERT_EQ(stretto_team_history(member.team(), STRETTO_FORMAT_TEXT, &text), UCC_OK);
    for (int call = 24; call < 40; ++call) {
      EXPECT_THAT(
          text, testing::ContainsRegex("#" + std::to_string(call) + " allreduce of size " +
                                       std::to_string(4 * call + 4) + ",[^\n]*one_round: Success"));
    }
    EXPECT_THAT(text, testing::Not(HasSubstr("#23 ")));
    std::free(text);
  });
}

TEST(Threads, EachDrivesItsOwnTeamWhileAnotherProgresses) {
  on_processes(2, {.thread_mode = UCC_THREAD_MULTIPLE}, [](Member& member) {
    std::atomic<bool> stop = false;
    std::thread progress([&] {
      while (!stop) {
        ucc_context_progress(member.context());
        sched_yield();
      }
    });
    std::vector<std::thread> workers;
    for (int id = 1; id <= 3; ++id) {
      workers.emplace_back([&member, id] {
        ucc_team_h team = member.make_team(all_ranks_with_id(2, id));
        for (int round = 0; round < 60; ++round) {
          std::vector<int> values(round % 10 == 0 ? 100'000 : 3, id * round);
          EXPECT_EQ(member.run(sum_in_place(values), team), UCC_OK);
          EXPECT_THAT(values, Each(2 * id * round));
        }
        EXPECT_EQ(ucc_team_destroy(team), UCC_OK);
      });
    }
    for (std::thread& worker : workers) {
      worker.join();
    }
    stop = true;
    progress.join();
  });
}

TEST(Engines, ACpuEngineHoldsARequestUntilItsEvent) {
  on_processes(2, shm_only, [](Member& member) {
    const ucc_ee_params_t params{.ee_type = UCC_EE_CPU_THREAD};
    ucc_ee_h engine = nullptr;
    ASSERT_EQ(ucc_ee_create(member.team(), &params, &engine), UCC_OK);
    int value = 0;
    ucc_coll_args_t args = sum_in_place({&value, 1});
    ucc_ev_t trigger{.ev_type = UCC_EVENT_COMPUTE_COMPLETE};
    ASSERT_EQ(ucc_collective_init(&args, &trigger.req, member.team()), UCC_OK);
    ASSERT_EQ(ucc_collective_triggered_post(engine, &trigger), UCC_OK);
    ucc_ev_t* early = nullptr;
    EXPECT_EQ(ucc_ee_get_event(engine, &early), UCC_ERR_NOT_FOUND);

    value = 21;
    ASSERT_EQ(ucc_ee_set_event(engine, &trigger), UCC_OK);
    ucc_ev_t posted{};
    ASSERT_EQ(ucc_ee_wait(engine, &posted), UCC_OK);
    EXPECT_EQ(posted.ev_type, UCC_EVENT_COLLECTIVE_POST);
    EXPECT_EQ(posted.req, trigger.req);
    EXPECT_EQ(member.wait(trigger.req), UCC_OK);
    EXPECT_EQ(value, 42);
    ucc_collective_finalize(trigger.req);
    EXPECT_EQ(ucc_ee_destroy(engine), UCC_OK);
    EXPECT_THAT(log_of([&] { EXPECT_EQ(ucc_ee_destroy(engine), UCC_ERR_INVALID_PARAM); }),
                HasSubstr("the engine has been destroyed"));
  });
}

TEST(Engines, AStreamTakesAHostCallOnlyIfItMovesNothing) {
  on_processes(2, shm_only, [](Member& member) {
    const ucc_ee_params_t params{.ee_type = UCC_EE_CUDA_STREAM};
    ucc_ee_h engine = nullptr;
    ASSERT_EQ(ucc_ee_create(member.team(), &params, &engine), UCC_OK);
    int value = 0;
    for (const std::size_t count : {1, 0}) {
      ucc_coll_args_t args = sum_in_place({&value, count});
      args.dst.info.mem_type = count == 0 ? UCC_MEMORY_TYPE_CUDA : UCC_MEMORY_TYPE_HOST;
      ucc_ev_t trigger{.ev_type = UCC_EVENT_COMPUTE_COMPLETE};
      ASSERT_EQ(ucc_collective_init(&args, &trigger.req, member.team()), UCC_OK);
      log_of([&] {
        EXPECT_EQ(ucc_collective_triggered_post(engine, &trigger),
                  count == 0 ? UCC_OK : UCC_ERR_NOT_SUPPORTED);
      });
      EXPECT_EQ(member.wait(trigger.req), count == 0 ? UCC_OK : UCC_OPERATION_INITIALIZED);
      ucc_collective_finalize(trigger.req);
    }
    ucc_ev_t* posted = nullptr;
    ASSERT_EQ(ucc_ee_get_event(engine, &posted), UCC_OK);
    EXPECT_EQ(posted->ev_type, UCC_EVENT_COLLECTIVE_POST);
    EXPECT_EQ(ucc_ee_ack_event(engine, posted), UCC_OK);
    EXPECT_EQ(ucc_ee_get_event(engine, &posted), UCC_ERR_NOT_FOUND);
    EXPECT_EQ(ucc_ee_destroy(engine), UCC_OK);
  });
}

TEST(Memory, OneSidedArgumentsGiveTheSameResult) {
  on_processes(2, {{{"TLS", "shm"}, {"TL_SHM_TUNE", "alltoall:@onesided"}}}, [](Member& member) {
    const int own = static_cast<int>(member.rank());
    std::array src{10 * own, 10 * own + 1};
    std::array dst{-1, -1};
    ucc_mem_map_t segment{dst.data(), sizeof dst};
    const ucc_mem_map_params_t params{&segment, 1};
    void* exported = nullptr;
    std::size_t bytes = 0;
    ASSERT_EQ(ucc_mem_map(member.context(), UCC_MEM_MAP_MODE_EXPORT, &params, &bytes, &exported),
              UCC_OK);
    std::vector<char> gathered(2 * bytes);
    launch::oob_allgather(member.oob(), exported, gathered.data(), bytes);
    std::array<void*, 2> imported{};
    for (std::size_t rank = 0; rank < 2; ++rank) {
      imported[rank] = std::memcpy(std::malloc(bytes), &gathered[rank * bytes], bytes);
      ASSERT_EQ(
          ucc_mem_map(member.context(), UCC_MEM_MAP_MODE_IMPORT, &params, &bytes, &imported[rank]),
          UCC_OK);
    }

    ucc_coll_args_t args =
        call_of(UCC_COLL_TYPE_ALLTOALL, src, dst,
                UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS | UCC_COLL_ARGS_FLAG_DST_MEMH_GLOBAL);
    args.mask |= UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH;
    args.dst_memh.global_memh = imported.data();
    EXPECT_EQ(member.run(args), UCC_OK);
    EXPECT_THAT(dst, testing::ElementsAre(own, 10 + own));
    for (void* handle : {exported, imported[0], imported[1]}) {
      EXPECT_EQ(ucc_mem_unmap(&handle), UCC_OK);
      EXPECT_EQ(handle, nullptr);
    }
  });
}

TEST(Memory, AllocationsAreDisjointAndFreedSpaceIsReused) {
  on_processes(1, shm_only, [](Member& member) {
    const auto allocate = [&](std::size_t bytes) {
      void* pointer = nullptr;
      EXPECT_EQ(stretto_mem_alloc(member.context(), bytes, UCC_MEMORY_TYPE_HOST, &pointer), UCC_OK);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(pointer) % 256, 0U);
      return std::span(static_cast<char*>(pointer), bytes);
    };
    EXPECT_EQ(allocate(0).data(), nullptr);
    Random random(7);
    std::vector<std::span<char>> live;
    char* first = nullptr;
    for (int step = 0; step < 400 || !live.empty(); ++step) {
      if (step < 400 && (live.empty() || random.next() % 3 != 0)) {
        live.push_back(allocate(1 + random.next() % (step % 20 == 0 ? 9 * mib : 5000)));
        std::memset(live.back().data(), live.back().size() % 100 + 1, live.back().size());
        first = first == nullptr ? live.back().data() : first;
        continue;
      }
      std::swap(live[random.next() % live.size()], live.back());
      const std::span<char> freed = live.back();
      ASSERT_EQ(std::count(freed.begin(), freed.end(), freed.size() % 100 + 1), freed.size());
      ASSERT_EQ(stretto_mem_free(member.context(), freed.data()), UCC_OK);
      live.pop_back();
    }
    EXPECT_EQ(allocate(32 * mib).data(), first);

    void* none = nullptr;
    EXPECT_THAT(log_of([&] { stretto_mem_free(member.context(), first + 256); }),
                HasSubstr("not a live allocation"));
    log_of([&] {
      EXPECT_EQ(stretto_mem_alloc(member.context(), mib * mib * 32, UCC_MEMORY_TYPE_HOST, &none),
                UCC_ERR_NO_MEMORY);
    });
    log_of([&] {
      EXPECT_EQ(stretto_mem_alloc(member.context(), 8, UCC_MEMORY_TYPE_ROCM, &none),
                UCC_ERR_NOT_SUPPORTED);
    });
  });
}

}  // namespace
}  // namespace stretto::test
