// Deferred plans on the GPUs of one node, whose SENDs wait for no other rank.
#include <cuda_runtime.h>

#include <atomic>

#include "ep/rig.h"
#include "perf/ep/cuda.h"

namespace stretto::test {
namespace {

using DeferredPlans = GpuNodes;

// The halves of a batch's two calls.
struct Halves {
  explicit Halves(Batch& batch)
      : send_tokens(batch.dispatch(STRETTO_EP_PHASE_SEND)),
        receive_tokens(batch.dispatch(STRETTO_EP_PHASE_RECEIVE)),
        send_rows(batch.combine(STRETTO_EP_PHASE_SEND)),
        receive_rows(batch.combine(STRETTO_EP_PHASE_RECEIVE)) {}

  Request send_tokens;
  Request receive_tokens;
  Request send_rows;
  Request receive_rows;
};

// The batch has run once, and takes any routing.
std::unique_ptr<Batch> warm_batch(Rig& rig, stretto_ep_layout_t layout) {
  Workload workload = rig.workload(layout, 300);
  workload.capacity_factor = any_routing;
  auto batch = rig.make_deferred(workload);
  rig.check_deferred(*batch);
  return batch;
}

// The late rank begins only once the others' work has ended, so a wait for it would never end.
void with_late_rank(const Rig& rig, Rank late, const std::function<void()>& work) {
  if (rig.rank() != late) {
    work();
  }
  rig.oob_barrier();
  if (rig.rank() == late) {
    work();
  }
}

TEST_F(DeferredPlans, NoSendWaitsForALateRankAndNoReceiveForAnother) {
  on_rigs("cuda", 3, [](Rig& rig) {
    for (Rank late = 0; late < rig.size(); ++late) {
      const auto batch = warm_batch(rig, layouts[late]);
      const Halves calls(*batch);
      batch->load({1, 1});
      with_late_rank(rig, late, [&] {
        rig.complete(batch->plan());
        rig.complete(calls.send_tokens);
      });
      with_late_rank(rig, late, [&] {
        rig.complete(calls.receive_tokens);
        rig.complete(calls.send_rows);
      });
      with_late_rank(rig, late, [&] { rig.complete(calls.receive_rows); });
      Rig::expect([&] { batch->verify(everything); });
    }
  });
}

// Ranks receive at different points, and an ordinary layer runs while two calls are open.
TEST_F(DeferredPlans, TwoMicroBatchesReplayWithNewRouting) {
  on_rigs("cuda", 4, [](Rig& rig) {
    for (const stretto_ep_layout_t layout : layouts) {
      const std::array batches{warm_batch(rig, layout), warm_batch(rig, layout)};
      const Halves first(*batches[0]);
      const Halves second(*batches[1]);
      Workload workload = rig.workload(layout);
      workload.capacity_factor = any_routing;
      const auto between = rig.make(workload, {.bounded = true});
      rig.check(*between);
      const Request whole = between->dispatch();
      std::vector calls{&batches[0]->plan(),   &first.send_tokens,   &batches[1]->plan(),
                        &second.send_tokens,   &between->plan(),     &whole,
                        &first.receive_tokens, &first.send_rows,     &second.receive_tokens,
                        &second.send_rows,     &second.receive_rows, &first.receive_rows};
      if (rig.rank() % 2 != 0) {
        std::rotate(&calls[4], &calls[6], &calls[7]);
        std::swap(calls[10], calls[11]);
      }
      const auto replay = capture(rig.gpu().stream(), [&] {
        for (const Request* call : calls) {
          post(*call);
        }
      });
      for (const Request* call : calls) {
        rig.finish(*call);
      }
      for (std::uint64_t round = 1; round <= 4; ++round) {
        const unsigned replays = round == 3 ? 50 : 1;
        for (Batch* batch : {batches[0].get(), batches[1].get(), between.get()}) {
          batch->load({round, round});
        }
        for (unsigned number = 0; number < replays; ++number) {
          replay();
        }
        rig.gpu().synchronize();
        for (const auto& batch : batches) {
          Rig::expect([&] { batch->verify(everything, replays); });
        }
        Rig::expect([&] { between->verify(planned | dispatched, replays); });
      }
    }
  });
}

// The rows of the wider batches fit a send buffer in neither call, or only in the dispatch.
TEST_F(DeferredPlans, ServeWholeCallsLongCallsAndLaterDispatches) {
  on_rigs("cuda", 3,
          [](Rig& rig) {
            for (const stretto_ep_layout_t layout : layouts) {
              for (const std::uint64_t hidden : {64, 1024, 4096}) {
                Workload workload = rig.workload(layout);
                workload.tokens = {20, 0, 7};
                workload.top_k = 4;
                workload.hidden = hidden;
                const auto batch = rig.make_deferred(workload);
                rig.check_deferred(*batch);

                batch->load({.routing = 0, .payload = 1});
                rig.complete(batch->dispatch(STRETTO_EP_PHASE_SEND));
                rig.complete(batch->dispatch(STRETTO_EP_PHASE_RECEIVE));
                Rig::expect([&] { batch->verify(dispatched); });

                batch->load({});
                rig.complete(batch->plan());
                rig.complete(batch->dispatch());
                rig.complete(batch->combine());
                Rig::expect([&] { batch->verify(everything); });
              }
            }
          },
          {{{"TL_CUDA_SEND_BUFFER_SIZE", "256k"}}});
}

TEST_F(DeferredPlans, ADispatchFollowsTheStreamOfItsPlan) {
  on_rigs("cuda", 1, [](Rig& rig) {
    Workload workload = rig.workload(STRETTO_EP_LAYOUT_BY_RANK);
    workload.extras = Extras::none;
    const auto batch = rig.make_deferred(workload);
    cudaStream_t other = nullptr;
    ASSERT_EQ(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking), cudaSuccess);
    batch->plan_args.stream = other;
    rig.check_deferred(*batch);

    std::atomic<bool> may_go_on = false;
    const auto hold = [](void* flag) { static_cast<std::atomic<bool>*>(flag)->wait(false); };
    ASSERT_EQ(cudaLaunchHostFunc(other, hold, &may_go_on), cudaSuccess);
    const Halves calls(*batch);
    post(batch->plan());
    post(calls.send_tokens);
    const auto has_ended = [&] { return ucc_collective_test(calls.send_tokens.get()) == UCC_OK; };
    EXPECT_FALSE(progress_until(rig.member(), has_ended, /*seconds=*/0.1));
    may_go_on = true;
    may_go_on.notify_one();
    rig.finish(batch->plan());
    rig.finish(calls.send_tokens);
    rig.complete(calls.receive_tokens);
  });
}

// Posts the calls until one fails.
ucc_status_t first_error(const Rig& rig, std::initializer_list<const Request*> calls) {
  for (const Request* call : calls) {
    const ucc_status_t posted = ucc_collective_post(call->get());
    if (const ucc_status_t status = posted != UCC_OK ? posted : rig.wait(*call); status != UCC_OK) {
      return status;
    }
  }
  return UCC_OK;
}

TEST_F(DeferredPlans, RefuseACombineOrAnotherGraphBeforeTheirDispatch) {
  on_rigs("cuda", 1,
          [](Rig& rig) {
            const auto batch = warm_batch(rig, STRETTO_EP_LAYOUT_SLABS);
            const Halves calls(*batch);
            rig.complete(batch->plan());
            EXPECT_EQ(first_error(rig, {&calls.send_rows}), UCC_ERR_INVALID_PARAM);
            capture(rig.gpu().stream(), [&] { post(batch->plan()); });
            rig.finish(batch->plan());
            EXPECT_EQ(first_error(rig, {&calls.send_tokens}), UCC_ERR_INVALID_PARAM);
            batch->load({1, 1});
            rig.check_deferred(*batch);
            capture(rig.gpu().stream(), [&] {
              EXPECT_EQ(first_error(rig, {&calls.send_tokens}), UCC_ERR_INVALID_PARAM);
            });
          },
          {{outliving, {"LOG_LEVEL", "fatal"}}});
}

TEST_F(DeferredPlans, ASendFailsWhileTheCallBeforeTheLastIsOpen) {
  on_rigs("cuda", 1,
          [](Rig& rig) {
            const std::array batches{warm_batch(rig, layouts[0]), warm_batch(rig, layouts[1])};
            const Halves first(*batches[0]);
            const Halves second(*batches[1]);
            EXPECT_EQ(first_error(rig, {&first.send_rows, &second.send_rows, &second.receive_rows}),
                      UCC_OK);
            EXPECT_EQ(first_error(rig, {&second.send_rows}), UCC_ERR_INVALID_PARAM);
          },
          {{outliving, {"LOG_LEVEL", "fatal"}}});
}

// Rank 1 makes another buffered call, or one that is not split.
TEST_F(DeferredPlans, RanksThatMakeDifferentCallsGetAnError) {
  for (const bool is_split : {true, false}) {
    on_rigs("cuda", 2,
            [&](Rig& rig) {
              const auto batch = warm_batch(rig, STRETTO_EP_LAYOUT_BY_EXPERT);
              const Halves calls(*batch);
              const Request whole = batch->combine();
              rig.oob_barrier();
              EXPECT_EQ(rig.rank() == 0 ? first_error(rig, {&calls.send_rows, &calls.receive_rows})
                        : is_split ? first_error(rig, {&calls.send_tokens, &calls.receive_tokens})
                                   : first_error(rig, {&whole}),
                        UCC_ERR_INVALID_PARAM);
            },
            {{outliving, {"LOG_LEVEL", "fatal"}}});
  }
}

}  // namespace
}  // namespace stretto::test
