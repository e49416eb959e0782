// Wrong calls end in an error that names the cause, and never in a hang.
#include <stretto/faults.h>
#include <unistd.h>

#include "ep/rig.h"
#include "support/calls.h"

namespace stretto::test {
namespace {

using Change = void (*)(Workload&);

struct Disagreement {
  const char* name;
  CallSet first_noticed_in;
  Change change;
};

constexpr auto disagreements = std::to_array<Disagreement>({
    {"top_k", planned, [](Workload& mine) { ++mine.top_k; }},
    {"num_experts", planned, [](Workload& mine) { ++mine.local_experts; }},
    {"layout", planned, [](Workload& mine) { mine.layout = STRETTO_EP_LAYOUT_BY_RANK; }},
    {"max_tokens", planned, [](Workload& mine) { mine.max_tokens = mine.max_tokens == 0 ? 9 : 0; }},
    {"hidden", dispatched, [](Workload& mine) { mine.hidden *= 2; }},
    {"cast", dispatched, [](Workload& mine) { mine.cast = STRETTO_EP_CAST_FP8; }},
    {"combine's datatype", combined, [](Workload& mine) { mine.combine_type = UCC_DT_FLOAT16; }},
});

void disagree(Rig& rig, const Disagreement& disagreement, Path::Buffers buffers, bool bounded) {
  Workload workload{.tokens = {9, 0, 9},
                    .layout = STRETTO_EP_LAYOUT_BY_EXPERT,
                    .capacity_factor = any_routing,
                    .max_tokens = bounded ? 9U : 0U,
                    .sm_budget = 4};
  if (rig.rank() == 1) {
    disagreement.change(workload);
  }
  const auto batch = rig.make(workload, {buffers});
  const std::array calls{batch->dispatch(), batch->combine()};
  for (const auto& [step, request] :
       {std::pair(planned, &batch->plan()), std::pair(dispatched, &calls[0]),
        std::pair(combined, &calls[1])}) {
    if (step != disagreement.first_noticed_in) {
      rig.complete(*request);
      rig.oob_barrier();
      continue;
    }
    ucc_status_t status = ucc_collective_post(request->get());
    status = status == UCC_OK ? rig.wait(*request) : status;
    EXPECT_EQ(status, UCC_ERR_INVALID_PARAM) << "rank " << rig.rank() << ", differing in "
                                             << disagreement.name << ", bounded " << bounded;
    break;
  }
  rig.oob_barrier();
}

// The odd rank has no tokens, and must be noticed all the same. Each case may cost its team.
TEST_P(OnEachTransport, RanksThatDisagreeAllGetAnError) {
  on_bare_processes(3, [](const ucc_oob_coll_t& oob) {
    bool bounded = false;
    for (const Disagreement& disagreement : disagreements) {
      Rig rig(oob, GetParam(), {}, {{outliving}});
      disagree(rig, disagreement, rig.paths()[0].buffers, bounded = !bounded);
    }
  });
}

// The status of `call`, and what the library wrote about it.
void expect_refusal(const std::function<ucc_status_t()>& call, const char* words,
                    ucc_status_t wanted = UCC_ERR_INVALID_PARAM) {
  ucc_status_t status = UCC_OK;
  const std::string log = output_of([&] { status = call(); });
  EXPECT_EQ(status, wanted) << words;
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, log);
}

template <class Args>
struct Fault {
  const char* words;
  void (*spoil)(Args&);
};

template <class T>
T* shifted(T* pointer) {
  return reinterpret_cast<T*>(reinterpret_cast<std::uintptr_t>(pointer) + 1);
}

template <class Enum>
void store(Enum& field, int number) {
  std::memcpy(&field, &number, sizeof field);
}

constexpr auto plan_faults = std::to_array<Fault<stretto_ep_plan_args_t>>({
    {"struct_size is 0", [](auto& args) { args.struct_size = 0; }},
    {"mem_type is 77", [](auto& args) { store(args.mem_type, 77); }},
    {"index_type is float32", [](auto& args) { args.routing.index_type = UCC_DT_FLOAT32; }},
    {"top_k is 0", [](auto& args) { args.routing.top_k = 0; }},
    {"top_k is 33", [](auto& args) { args.routing.top_k = 33; }},
    {"num_experts is 0", [](auto& args) { args.routing.num_experts = 0; }},
    {"multiple of the team's 2 ranks", [](auto& args) { args.routing.num_experts = 7; }},
    {"the limit is 65536", [](auto& args) { args.routing.num_experts = 1 << 20; }},
    {"num_tokens is 4611686018427387904", [](auto& args) { args.routing.num_tokens = 1ULL << 62; }},
    {"topk_idx is NULL", [](auto& args) { args.routing.topk_idx = nullptr; }},
    {"not aligned to 8",
     [](auto& args) { args.routing.topk_idx = shifted(args.routing.topk_idx); }},
    {"layout is -1", [](auto& args) { store(args.layout, -1); }},
    {"expert_alignment is", [](auto& args) { args.expert_alignment = UINT32_MAX; }},
    {"more than the 2 of max_tokens", [](auto& args) { args.max_tokens = 2; }},
    {"capacity is 2147483648", [](auto& args) { args.capacity = 1ULL << 31; }},
    {"slabs need", [](auto& args) { args.capacity = 0; }},
    {"multiple of the 4 local experts", [](auto& args) { args.capacity = 6; }},
    {"expert_offsets is set", [](auto& args) { args.layout = STRETTO_EP_LAYOUT_BY_RANK; }},
    {"deferred is set", [](auto& args) { args.deferred = 1; }},
    {"timeout_seconds is -1", [](auto& args) { args.timeout_seconds = -1; }},
});

constexpr auto dispatch_faults = std::to_array<Fault<stretto_ep_dispatch_args_t>>({
    {"struct_size is 8", [](auto& args) { args.struct_size = 8; }},
    {"phase is 3", [](auto& args) { store(args.phase, 3); }},
    {"cast is 4", [](auto& args) { store(args.cast, 4); }},
    {"predefined type", [](auto& args) { args.datatype = 0x1001; }},
    {"hidden is 0", [](auto& args) { args.hidden = 0; }},
    {"hidden is 9223372036854775808", [](auto& args) { args.hidden = 1ULL << 63; }},
    {"a cast needs bfloat16", [](auto& args) { args.datatype = UCC_DT_FLOAT16; }},
    {"must be 0 with a cast", [](auto& args) { args.scales_per_row = 2; }},
    {" x is NULL", [](auto& args) { args.x = nullptr; }},
    {"recv_x is NULL", [](auto& args) { args.recv_x = nullptr; }},
    {"recv_scales.data is NULL", [](auto& args) { args.recv_scales.data = nullptr; }},
    {"overlap", [](auto& args) { args.recv_scales = {args.recv_scales.data, 1, 3}; }},
    {"strides of", [](auto& args) { args.recv_scales = {args.recv_scales.data, 1ULL << 62, 1}; }},
    {" topk_weights is NULL", [](auto& args) { args.topk_weights = nullptr; }},
    {"recv_topk_weights is NULL", [](auto& args) { args.recv_topk_weights = nullptr; }},
    {"slab_stride is 1,", [](auto& args) { args.recv_scales_slab_stride = 1; }},
});

constexpr auto combine_faults = std::to_array<Fault<stretto_ep_combine_args_t>>({
    {"datatype is uint8", [](auto& args) { args.datatype = UCC_DT_UINT8; }},
    {" x is NULL", [](auto& args) { args.x = nullptr; }},
    {"out is NULL", [](auto& args) { args.out = nullptr; }},
    {"bias[1] is", [](auto& args) { args.bias[1] = shifted(args.x); }},
    {"topk_weights is NULL", [](auto& args) { args.weighted = 1; }},
    {"topk_idx needs weighted", [](auto& args) { args.topk_idx = args.x; }},
    {"row_weights is NULL", [](auto& args) { args.return_weights = 1; }},
});

void with_a_batch(const Workload& workload, const std::function<void(Rig&, Batch&)>& body) {
  on_bare_processes(workload.ranks(), [&](const ucc_oob_coll_t& oob) {
    Rig rig(oob, "shm");
    const auto batch = rig.make(workload, {});
    body(rig, *batch);
    // A refusal costs nothing: the handle and the team work as before.
    batch->load({});
    rig.check(*batch);
    rig.oob_barrier();
  });
}

template <class Args, class Faults, class Init>
void expect_refusals(const Args& good, const Faults& faults, Init init) {
  for (const Fault<Args>& fault : faults) {
    Args args = good;
    fault.spoil(args);
    expect_refusal([&] { return init(&args); }, fault.words);
  }
  expect_refusal([&] { return init(nullptr); }, "args is NULL");
}

TEST(Arguments, AreRefusedWithTheirNames) {
  const Workload workload{.tokens = {5, 5},
                          .layout = STRETTO_EP_LAYOUT_SLABS,
                          .capacity_factor = 2,
                          .cast = STRETTO_EP_CAST_FP8};
  with_a_batch(workload, [](Rig& rig, Batch& batch) {
    stretto_ep_handle_h handle = nullptr;
    ucc_coll_req_h request = nullptr;
    expect_refusals(batch.plan_args, plan_faults, [&](const stretto_ep_plan_args_t* args) {
      return stretto_ep_plan_init(args, &handle, &request, rig.member().team());
    });
    expect_refusals(batch.dispatch_args, dispatch_faults,
                    [&](const stretto_ep_dispatch_args_t* args) {
                      return stretto_ep_dispatch_init(args, &request, batch.handle());
                    });
    expect_refusals(batch.combine_args, combine_faults, [&](const stretto_ep_combine_args_t* args) {
      return stretto_ep_combine_init(args, &request, batch.handle());
    });
    EXPECT_EQ(handle, nullptr);
    EXPECT_EQ(request, nullptr);
  });
}

TEST(Arguments, MayComeFromALaterHeader) {
  with_a_batch({.tokens = {5, 5}}, [](Rig& /*rig*/, Batch& batch) {
    struct {
      stretto_ep_dispatch_args_t known;
      std::uint64_t later;
    } longer{batch.dispatch_args, 0};
    longer.known.struct_size = sizeof longer;
    ucc_coll_req_h request = nullptr;
    const auto init = [&] {
      return stretto_ep_dispatch_init(&longer.known, &request, batch.handle());
    };
    ASSERT_EQ(init(), UCC_OK);
    EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
    longer.later = 1;
    expect_refusal(init, "sets a field past", UCC_ERR_NOT_SUPPORTED);
  });
}

TEST(Arguments, MayComeFromAnEarlierHeader) {
  with_a_batch({.tokens = {5, 5}}, [](Rig& rig, Batch& batch) {
    Batch earlier(handles_of(rig.member()), batch.workload(), {});
    earlier.plan_args.struct_size = offsetof(stretto_ep_plan_args_t, timeout_seconds);
    earlier.plan_args.timeout_seconds = -1;
    rig.check(earlier);
  });
}

TEST(Arguments, MayNotSetATimeoutOnATeamThatMasks) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    Rig rig(oob, "shm");
    ucc_team_h team = rig.member().team();
    ASSERT_EQ(stretto_ep_enable_masking(team), UCC_OK);
    const auto batch = rig.make({.tokens = {5, 5}}, {});
    batch->plan_args.timeout_seconds = 1;
    stretto_ep_handle_h handle = nullptr;
    ucc_coll_req_h request = nullptr;
    expect_refusal([&] { return stretto_ep_plan_init(&batch->plan_args, &handle, &request, team); },
                   "a timeout would fail this team");
  });
}

TEST(Handles, AreRefusedOnceTheyOrTheirTeamAreDestroyed) {
#ifdef STRETTO_ADDRESS_SANITIZER
  GTEST_SKIP() << "the pools keep nothing under AddressSanitizer, which reports this itself";
#endif
  with_a_batch({.tokens = {5, 5}}, [](Rig& rig, Batch& batch) {
    ucc_team_h team =
        rig.member().make_team({.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = rig.member().oob()});
    std::array<stretto_ep_handle_h, 2> handles{};
    ucc_coll_req_h request = nullptr;
    for (stretto_ep_handle_h& handle : handles) {
      ASSERT_EQ(stretto_ep_plan_init(&batch.plan_args, &handle, &request, team), UCC_OK);
      ASSERT_EQ(ucc_collective_finalize(request), UCC_OK);
    }
    const auto expect_refusals_of = [&](stretto_ep_handle_h handle, const char* words) {
      stretto_ep_handle_info_t info{.struct_size = sizeof info};
      expect_refusal([&] { return stretto_ep_handle_query(handle, &info); }, words);
      expect_refusal(
          [&] { return stretto_ep_dispatch_init(&batch.dispatch_args, &request, handle); }, words);
      expect_refusal([&] { return stretto_ep_combine_init(&batch.combine_args, &request, handle); },
                     words);
      expect_refusal([&] { return stretto_ep_handle_destroy(handle); }, words);
    };
    ASSERT_EQ(stretto_ep_handle_destroy(handles[0]), UCC_OK);
    expect_refusals_of(handles[0], "the handle has been destroyed");
    ASSERT_EQ(ucc_team_destroy(team), UCC_OK);
    expect_refusals_of(handles[1], "the team has been destroyed");
  });
}

TEST(Calls, OutOfOrderAreRefused) {
  with_a_batch({.tokens = {5, 5}}, [](Rig& rig, Batch& batch) {
    const auto expect_failure = [&](const Request& request, const char* words) {
      expect_refusal(
          [&] {
            const ucc_status_t status = ucc_collective_post(request.get());
            return status == UCC_OK ? rig.wait(request) : status;
          },
          words);
    };
    stretto_ep_handle_info_t info{.struct_size = sizeof info};
    expect_refusal([&] { return stretto_ep_handle_query(batch.handle(), &info); },
                   "not been posted");
    expect_failure(batch.dispatch(), "not been posted");
    rig.plan(batch);
    expect_refusal([&] { return stretto_ep_handle_destroy(batch.handle()); },
                   "finalize them first");
    expect_failure(batch.dispatch(STRETTO_EP_PHASE_RECEIVE), "no dispatch whose SEND is open");
    rig.complete(batch.dispatch(STRETTO_EP_PHASE_SEND));
    expect_failure(batch.combine(), "still needs its RECEIVE");
    rig.complete(batch.dispatch(STRETTO_EP_PHASE_RECEIVE));

    ucc_coll_req_h request = nullptr;
    stretto_ep_dispatch_args_t no_room = batch.dispatch_args;
    no_room.recv_x = nullptr;
    expect_refusal([&] { return stretto_ep_dispatch_init(&no_room, &request, batch.handle()); },
                   "recv_x is NULL");
    stretto_ep_combine_args_t weighted = batch.combine_args;
    weighted.weighted = 1;
    expect_refusal([&] { return stretto_ep_combine_init(&weighted, &request, batch.handle()); },
                   "weigh it beforehand");
  });
}

TEST(Calls, OneThatIsRefusedOnOneRankFailsThoseWhoWaitForIt) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    Rig rig(oob, "shm", {}, {{{"LOG_LEVEL", "fatal"}}});
    const auto planned_batch = rig.make({.tokens = {5, 5}}, {});
    const auto unplanned_batch = rig.make({.tokens = {5, 5}}, {});
    rig.plan(*planned_batch);
    const Request dispatch = (rig.rank() == 0 ? planned_batch : unplanned_batch)->dispatch();
    // The first refusal leaves the team's history.
    for (int posts = rig.rank() == 0 ? 1 : 40; posts > 0; --posts) {
      ASSERT_EQ(ucc_collective_post(dispatch.get()), UCC_OK);
      EXPECT_EQ(rig.wait(dispatch), UCC_ERR_INVALID_PARAM);
    }
    const char* cause = "";
    progress_until(rig.member(),
                   [&] { return stretto_team_status(rig.member().team(), &cause) != UCC_OK; });
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "call #1, which was refused on rank 1", cause);
  });
}

TEST(Calls, ARankThatIsRefusedMayThenDestroyTheTeam) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    Rig rig(oob, "shm", {}, {{{"LOG_LEVEL", "fatal"}}});
    ucc_team_h team = rig.member().make_team({});
    {
      const RankHandles handles{rig.member().context(), team, rig.rank()};
      Batch planned_batch(handles, {.tokens = {5, 5}}, {});
      Batch unplanned_batch(handles, {.tokens = {5, 5}}, {});
      rig.complete(planned_batch.plan());
      const Request dispatch = (rig.rank() == 0 ? planned_batch : unplanned_batch).dispatch();
      post(dispatch);
      EXPECT_NE(rig.wait(dispatch), UCC_OK);
      EXPECT_PRED_FORMAT2(testing::IsSubstring, rig.rank() == 0 ? "rank 1 (" : "plan",
                          stretto_request_error(dispatch.get()));
    }
    EXPECT_EQ(ucc_team_destroy(team), UCC_OK);
    EXPECT_EQ(rig.member().run({.coll_type = UCC_COLL_TYPE_BARRIER}), UCC_OK);
  });
}

TEST(Calls, OneThatIsRefusedOnAllRanksKeepsTheTeamEvenIfOneIsLate) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    Rig rig(oob, "shm", {}, {{{"LOG_LEVEL", "fatal"}, {"CHECK", "y"}}});
    const auto batch = rig.make({.tokens = {5, 5}}, {});
    const Request dispatch = batch->dispatch();
    rig.oob_barrier();
    usleep(rig.rank() * 600'000);  // Long enough for rank 0 to ask about its stall.
    post(dispatch);
    EXPECT_EQ(rig.wait(dispatch), UCC_ERR_INVALID_PARAM);
    std::uint32_t lost = 0;  // Asking for them makes this rank read the question.
    EXPECT_EQ(stretto_team_lost_ranks(rig.member().team(), nullptr, 0, &lost), UCC_OK);
    rig.check(*batch);
  });
}

}  // namespace
}  // namespace stretto::test
