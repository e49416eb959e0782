// One plan, dispatch and combine against the reference, over options and shapes. Starting GPU
// processes is slow, so each test holds many cases.
#include "ep/rig.h"

namespace stretto::test {
namespace {

struct Payload {
  void apply(Workload& workload) const {
    workload.datatype = datatype;
    workload.cast = cast;
    workload.scales_per_row = scales;
    workload.scale_order = order;
    workload.recv_scale_order = recv_order;
  }

  ucc_datatype_t datatype;
  stretto_ep_cast_t cast = STRETTO_EP_CAST_NONE;
  ScaleOrder recv_order = ScaleOrder::rows;
  std::uint32_t scales = 0;
  ScaleOrder order = ScaleOrder::rows;
};

constexpr auto payloads = std::to_array<Payload>({
    {UCC_DT_BFLOAT16},
    {UCC_DT_FLOAT16},
    {UCC_DT_FLOAT32, STRETTO_EP_CAST_NONE, ScaleOrder::padded_rows, 1, ScaleOrder::padded_rows},
    {UCC_DT_INT64},
    {UCC_DT_UINT8, STRETTO_EP_CAST_NONE, ScaleOrder::rows, 4},
    {UCC_DT_UINT8, STRETTO_EP_CAST_NONE, ScaleOrder::rows, 37, ScaleOrder::columns},
    {UCC_DT_UINT8, STRETTO_EP_CAST_NONE, ScaleOrder::columns, 5, ScaleOrder::padded_rows},
    {UCC_DT_BFLOAT16, STRETTO_EP_CAST_FP8},
    {UCC_DT_BFLOAT16, STRETTO_EP_CAST_FP8, ScaleOrder::columns},
    {UCC_DT_BFLOAT16, STRETTO_EP_CAST_FP8_POW2, ScaleOrder::padded_rows},
    {UCC_DT_BFLOAT16, STRETTO_EP_CAST_FP8_UE8M0},
    {UCC_DT_BFLOAT16, STRETTO_EP_CAST_FP8_UE8M0, ScaleOrder::columns},
});

Workload any_payload(Rig& rig, stretto_ep_layout_t layout, std::uint64_t token_limit = 24) {
  Workload workload = rig.workload(layout, token_limit);
  payloads[rig.draw(payloads.size())].apply(workload);
  return workload;
}

void check_payloads(Rig& rig, stretto_ep_layout_t layout) {
  for (const Payload& payload : payloads) {
    Workload workload = rig.workload(layout);
    payload.apply(workload);
    rig.check_on_each_path(workload);
  }
}

void check_combines(Rig& rig, stretto_ep_layout_t layout) {
  for (const ucc_datatype_t type : {UCC_DT_BFLOAT16, UCC_DT_FLOAT16, UCC_DT_FLOAT32}) {
    for (const bool with_options : {false, true}) {
      Workload workload = rig.workload(layout);
      workload.top_k = 8;  // Ranks then hold several rows of a token, and order matters.
      workload.combine_type = type;
      workload.weighted = with_options && !workload.by_rank();
      workload.biases = with_options ? 3 : 0;
      workload.return_weights = with_options;
      rig.check_on_each_path(workload);
    }
  }
}

// From room to spare down to an overflow that leaves one row.
void check_capacities(Rig& rig, stretto_ep_layout_t layout) {
  for (const double capacity_factor : {any_routing, 1.0, 0.95, 0.6, 0.001}) {
    for (const std::uint32_t alignment : {1, 8}) {
      Workload workload = any_payload(rig, layout);
      workload.capacity_factor = capacity_factor;
      workload.drops_overflow = true;
      workload.alignment = alignment;
      workload.extras = Extras::all;
      workload.return_weights = true;
      rig.check_on_each_path(workload);
    }
  }
}

void check_bad_indices(Rig& rig, stretto_ep_layout_t layout, std::uint64_t token_limit) {
  Workload workload = rig.workload(layout, token_limit);
  workload.index_type = UCC_DT_INT64;
  // The last two would pass for expert 0 and for -1 if they were cut to 32 bits.
  for (const std::int64_t index : {std::int64_t{workload.experts()}, std::int64_t{-2},
                                   std::int64_t{1} << 32, std::int64_t{UINT32_MAX}}) {
    workload.bad_index = index;
    rig.check_on_each_path(workload);
  }
  workload.index_type = UCC_DT_INT32;
  workload.bad_index = INT32_MIN;
  rig.check_on_each_path(workload);
}

// So few that a GPU sends them in packets, except in the widest rows.
void check_few_tokens(Rig& rig, stretto_ep_layout_t layout) {
  for (const std::uint64_t hidden : {1, 100, 1027, 7168, 40000}) {
    for (const Payload& payload : payloads) {
      Workload workload = rig.workload(layout, 4);
      payload.apply(workload);
      workload.hidden = hidden;
      workload.tokens[rig.draw(rig.size())] = rig.draw(2);
      workload.max_tokens = 4;
      workload.drops_overflow = rig.draw(2) == 0;
      workload.capacity_factor = workload.drops_overflow ? 0.7 : workload.capacity_factor;
      rig.check(*rig.make(workload, {}, /*shifted=*/rig.draw(4) == 0));
    }
  }
}

TEST_P(OnEachTransport, AFewTokensMatchTheReference) {
  on_ranks(4, [](Rig& rig) {
    for (const stretto_ep_layout_t layout : layouts) {
      check_few_tokens(rig, layout);
    }
  });
}

// The rows of those that are left out hold NaN.
TEST_P(OnEachTransport, ACombineFollowsSlotsThatHaveChanged) {
  on_ranks(4, [](Rig& rig) {
    for (const Routing routing : {Routing::distinct, Routing::ragged, Routing::one_expert}) {
      for (const std::uint64_t most_tokens : {3, 200}) {
        Workload workload = rig.workload(layouts[1 + rig.draw(2)], most_tokens);
        workload.routing = routing;
        workload.top_k = 8;
        workload.weighted = workload.changes_slots = true;
        workload.return_weights = false;
        rig.check_on_each_path(workload);
        workload.max_tokens = most_tokens;
        rig.check(*rig.make(workload, {}));
        rig.check_deferred(*rig.make_deferred(workload));
      }
    }
  });
}

// Whichever rank it is on. The handle works all the same.
TEST_P(OnEachTransport, AnOverflowOrABadIndexIsAnErrorOnAllRanks) {
  on_ranks(4,
           [](Rig& rig) {
             for (const stretto_ep_layout_t layout : layouts) {
               for (const Routing routing : {Routing::ragged, Routing::one_expert}) {
                 Workload workload = rig.workload(layout);
                 workload.routing = routing;
                 workload.capacity_factor = 0.6;
                 rig.check_on_each_path(workload);
               }
               check_bad_indices(rig, layout, 2);
               check_bad_indices(rig, layout, 24);
             }
           },
           {{outliving, {"LOG_LEVEL", "fatal"}}});
}

TEST_P(OnEachTransport, EveryOptionMatchesTheReference) {
  on_ranks(4, [](Rig& rig) {
    for (const auto check : {check_payloads, check_combines, check_capacities}) {
      for (const stretto_ep_layout_t layout : layouts) {
        check(rig, layout);
      }
    }
  });
}

void check_widths(Rig& rig, stretto_ep_layout_t layout) {
  for (const std::uint64_t hidden : {1, 8, 33, 136, 2880, 7168, 8192}) {
    for (const bool shifted : {false, true}) {
      Workload workload = any_payload(rig, layout, 10);
      workload.hidden = hidden;
      rig.check_on_each_path(workload, shifted);
    }
  }
  // Wider than a message of the host, and than a GPU's shared memory.
  Workload workload = any_payload(rig, layout, 2);
  workload.hidden = 150'000;
  workload.top_k = 2;
  workload.local_experts = 1;
  workload.alignment = 1;
  workload.combine_type = UCC_DT_BFLOAT16;
  rig.check_on_each_path(workload);
}

void check_top_k(Rig& rig, stretto_ep_layout_t layout) {
  for (const std::uint32_t top_k : {1, 6, 10, 17, 31, 32}) {
    Workload workload = any_payload(rig, layout);
    workload.top_k = top_k;
    workload.local_experts = top_k % 2 == 0 ? 40 : 3;
    rig.check_on_each_path(workload);
  }
}

// An empty array is passed as NULL.
void check_idle_ranks(Rig& rig, stretto_ep_layout_t layout) {
  using Tokens = std::vector<std::uint64_t>;
  for (const Tokens& tokens : {Tokens{0, 0, 0}, Tokens{1, 0, 0}, Tokens{0, 9, 5}}) {
    Workload workload = any_payload(rig, layout);
    workload.tokens = tokens;
    workload.capacity_factor = layout == STRETTO_EP_LAYOUT_SLABS ? 1 : exact;
    rig.check_on_each_path(workload);
  }
}

void check_one_expert(Rig& rig, stretto_ep_layout_t layout) {
  for (const std::uint32_t top_k : {1, 32}) {
    Workload workload = any_payload(rig, layout, 40);
    workload.routing = Routing::one_expert;
    workload.top_k = top_k;
    rig.check_on_each_path(workload);
  }
}

// Enough rows to fill any window or ring many times over.
void check_long_batches(Rig& rig, stretto_ep_layout_t layout) {
  for (const auto& [tokens, hidden] : {std::pair(500, 2048), std::pair(3000, 64)}) {
    Workload workload = any_payload(rig, layout);
    workload.tokens = {std::uint64_t(tokens), std::uint64_t(tokens / 3), std::uint64_t(tokens - 1)};
    workload.hidden = hidden;
    workload.top_k = 4;
    workload.skew = 0;
    workload.alignment = 128;
    workload.combine_type = UCC_DT_BFLOAT16;
    rig.check_on_each_path(workload);
  }
}

TEST_P(OnEachTransport, AnyShapeMatchesTheReference) {
  on_ranks(3, [](Rig& rig) {
    for (const auto check :
         {check_widths, check_top_k, check_idle_ranks, check_one_expert, check_long_batches}) {
      for (const stretto_ep_layout_t layout : layouts) {
        check(rig, layout);
      }
    }
  });
}

void check_a_few(Rig& rig) {
  for (const stretto_ep_layout_t layout : layouts) {
    rig.check_on_each_path(any_payload(rig, layout));
    Workload workload = any_payload(rig, layout, 100);
    workload.top_k = 8;
    workload.hidden = 2048;
    workload.combine_type = UCC_DT_BFLOAT16;
    workload.tokens[rig.size() / 2] *= rig.size() > 1 ? 0 : 1;
    rig.check_on_each_path(workload);
  }
}

TEST_P(OnEachTransport, TeamsOfOneToSevenRanksWork) {
  for (const int ranks : {1, 2, 7}) {
    // The networks take no team of one, and two ranks on two nodes have no hierarchy.
    if (ranks >= (GetParam() == "hier"                               ? 3
                  : GetParam() == "ucp" || GetParam() == "internode" ? 2
                                                                     : 1)) {
      on_ranks(ranks, check_a_few);
    }
  }
}

TEST_P(OnEachTransport, ALargeTeamWorks) {
  const std::uint64_t ranks = asked_for("STRETTO_TEST_EP_RANKS", 0);
  if (ranks == 0) {
    GTEST_SKIP() << "slow: set STRETTO_TEST_EP_RANKS to a team size, such as 24 or 64";
  }
  on_ranks(ranks, check_a_few);
}

TEST_P(OnEachTransport, OffsetsPassTwoToThe31) {
  if (asked_for("STRETTO_TEST_EP_HUGE", 0) == 0) {
    GTEST_SKIP() << "slow, and needs 12 GB: set STRETTO_TEST_EP_HUGE=1";
  }
  on_ranks(3, [](Rig& rig) {
    for (const stretto_ep_layout_t layout : layouts) {
      // The last rank gets over 4 GiB, so that unsigned offsets wrap too, or 2 GiB in BY_RANK.
      Workload workload{.nodes = rig.workload(layout).nodes,
                        .top_k = layout == STRETTO_EP_LAYOUT_BY_RANK ? 1U : 32U,
                        .local_experts = 1,
                        .routing = Routing::one_expert,
                        .layout = layout,
                        .capacity_factor = 1,
                        .sm_budget = 16,
                        .hidden = 49'152};
      workload.tokens.assign(rig.size(), workload.by_rank() ? 7400 : 460);
      const bool slabs = layout == STRETTO_EP_LAYOUT_SLABS;
      rig.check(*rig.make(workload, {slabs ? Path::Buffers::ordinary : Path::Buffers::library}));
    }
  });
}

// The values follow from the format alone, with no help from the reference.
TEST(Cast, GivesKnownCodes) {
  on_bare_processes(1, [](const ucc_oob_coll_t& oob) {
    Rig rig(oob, "shm");
    const auto batch =
        rig.make({.tokens = {1}, .hidden = 8, .cast = STRETTO_EP_CAST_FP8_UE8M0}, {});
    // 896, -2, 34 and 38 (ties), 2^-8, 2^-9 (a tie with zero), -0 and NaN: so s is 2.
    const std::array<std::uint16_t, 8> row{0x4460, 0xc000, 0x4208, 0x4218,
                                           0x3b80, 0x3b00, 0x8000, 0xffc1};
    batch->dispatch_args.x = row.data();
    rig.plan(*batch);
    rig.complete(batch->dispatch());
    const auto* codes = static_cast<const std::uint8_t*>(batch->dispatch_args.recv_x);
    EXPECT_EQ(std::vector<int>(codes, codes + row.size()),
              (std::vector{0x7e, 0xb8, 0x58, 0x5a, 0x01, 0x00, 0x80, 0x7f}));
    EXPECT_EQ(*static_cast<const std::uint32_t*>(batch->dispatch_args.recv_scales.data), 128U);
  });
}

// The checks above are worth only as much as their power to fail.
TEST(Reference, NoticesWrongResultsAndStrayWrites) {
  on_bare_processes(1, [](const ucc_oob_coll_t& oob) {
    Rig rig(oob, "shm");
    const auto batch =
        rig.make({.tokens = {5}, .layout = STRETTO_EP_LAYOUT_SLABS, .capacity_factor = 2}, {});
    rig.check(*batch);
    const auto message_after_flipping = [&](const void* array, std::ptrdiff_t offset) {
      std::byte& byte = static_cast<std::byte*>(const_cast<void*>(array))[offset];
      std::string message;
      byte ^= std::byte{1};
      try {
        batch->verify(everything);
      } catch (const Mismatch& mismatch) {
        message = mismatch.what();
      }
      byte ^= std::byte{1};
      return message;
    };
    const auto expect_found = [&](const void* array, std::ptrdiff_t offset, const char* words) {
      EXPECT_PRED_FORMAT2(testing::IsSubstring, words, message_after_flipping(array, offset));
    };
    const stretto_ep_dispatch_args_t& dispatch = batch->dispatch_args;
    expect_found(dispatch.recv_x, 512 + 6, "recv_x [40 x 256]: row 1 column 3 is");
    expect_found(dispatch.recv_x, 9 * 512, "a spare row");
    expect_found(dispatch.recv_x, 40 * 512, "a guard byte at offset 20480");
    expect_found(dispatch.recv_x, -1, "a guard byte at offset -1");
    expect_found(dispatch.x, 0, "dispatch's x");
    expect_found(batch->combine_args.out, 4 * 512, "out [5 x 256]: row 4 column 0");
  });
}

}  // namespace
}  // namespace stretto::test
