// Whether a source is read directly or through the window, as the log reports, and when it is
// unmapped.
#include <algorithm>

#include "cuda/rig.h"

namespace stretto::test {
namespace {

using CudaMappings = WithGpu;

constexpr std::size_t block_bytes = mib;

// A rank with a GPU and a debug log.
class MappingRank {
 public:
  MappingRank(const ucc_oob_coll_t& oob, const char* mappings) : member(oob, options(mappings)) {}

  // Checks calls until every rank's log has had `words`.
  void call_until(const Alltoall& call, std::string_view words) {
    bool seen = false;
    for (unsigned tries = 0; tries < 500; ++tries) {
      call.check(round++, stream);
      seen = seen || log.new_text().find(words) != std::string::npos;
      if (on_all_ranks(seen)) {
        return;
      }
      progress();
    }
    ADD_FAILURE() << "no '" << words << "' in the log";
  }

  void progress() const {
    for (unsigned call = 0; call < 5000; ++call) {
      ucc_context_progress(member.context());
    }
  }

  bool on_all_ranks(char mine) const {
    return std::ranges::count(launch::oob_gather(member.oob(), mine), 0) == 0;
  }

  LogFile log;
  const Member member;
  cudaStream_t stream = use_gpu(member);
  unsigned round = 0;

 private:
  MemberOptions options(const char* mappings) const {
    MemberOptions all = log.options();
    all.settings.emplace_back("TL_CUDA_MAPPINGS", mappings);
    return all;
  }
};

void with_mappings(const char* mappings, const std::function<void(MappingRank&)>& body) {
  on_bare_processes(3, [&](const ucc_oob_coll_t& oob) {
    MappingRank test_rank(oob, mappings);
    body(test_rank);
  });
}

// CUDA hands out the freed addresses again. A stale mapping would bring an earlier round's data.
TEST_F(CudaMappings, SurviveFreeAndReallocation) {
  with_mappings("2", [](MappingRank& test_rank) {
    for (const std::size_t bytes :
         {block_bytes, block_bytes, 3 * block_bytes, block_bytes / 8, block_bytes / 8}) {
      const Alltoall call(test_rank.member, {bytes, Memory::ordinary});
      call.check(test_rank.round++, test_rank.stream);
      test_rank.log.expect("staged");
      test_rank.call_until(call, "direct");
      call.check(test_rank.round++, test_rank.stream);
      test_rank.log.new_text();
    }
  });
}

TEST_F(CudaMappings, PeersUnmapFreedMemory) {
  with_mappings("2", [](MappingRank& test_rank) {
    const Alltoall other(test_rank.member, {kib, Memory::ordinary});
    test_rank.call_until(Alltoall(test_rank.member, {block_bytes, Memory::ordinary}), "direct");
    test_rank.call_until(other, "unmapped");
  });
}

TEST_F(CudaMappings, AFullCacheUsesTheWindowAndThenEvictsAllButWhatAGraphUses) {
  with_mappings("2", [](MappingRank& test_rank) {
    const Shape shape{block_bytes / 8, Memory::ordinary};
    const std::array<Alltoall, 3> calls{
        {{test_rank.member, shape}, {test_rank.member, shape}, {test_rank.member, shape}}};
    const StreamEngine engine(test_rank.member, test_rank.stream);
    const auto graph = capture(test_rank.stream, [&] {
      ucc_coll_req_h request = calls[0].init(calls[0].args());
      engine.post(request);
      launch::check(ucc_collective_finalize(request), "finalize");
    });
    test_rank.log.expect("staged: not all peers have mapped");
    test_rank.call_until(calls[1], "direct");
    calls[2].check(test_rank.round++, test_rank.stream);
    test_rank.log.expect("staged: all of UCC_TL_CUDA_MAPPINGS are in use");
    test_rank.call_until(calls[2], "direct");

    calls[1].check(test_rank.round++, test_rank.stream);
    test_rank.log.expect("staged");
    calls[0].check(test_rank.round++, test_rank.stream);
    test_rank.log.expect("direct");
    calls[0].fill(test_rank.round, test_rank.stream);
    must(cudaGraphLaunch(graph.get(), test_rank.stream));
    calls[0].verify(test_rank.round, test_rank.stream);
  });
}

TEST_F(CudaMappings, OtherMemoryUsesTheWindowAndTheLogSaysWhy) {
  with_mappings("2", [](MappingRank& test_rank) {
    for (const Memory memory : {Memory::segments, Memory::managed}) {
      Alltoall(test_rank.member, {memory == Memory::managed ? 128 * kib : block_bytes, memory})
          .check(0, test_rank.stream);
      test_rank.log.expect("source staged: it is not one allocation of cudaMalloc");
    }
    Alltoall(test_rank.member, {block_bytes, Memory::ordinary, true}).check(0, test_rank.stream);
    test_rank.log.expect("staged: in place");
  });
}

TEST_F(CudaMappings, ALateSlabUsesTheWindowUntilEveryPeerHasMappedIt) {
  with_mappings("0", [](MappingRank& test_rank) {
    Alltoall(test_rank.member, {block_bytes, Memory::ordinary}).check(0, test_rank.stream);
    test_rank.log.expect("staged");
    test_rank.call_until(Alltoall(test_rank.member, {block_bytes}), "direct");
  });
}

TEST_F(CudaMappings, SlabsFromBeforeTheFirstCallAreDirectAtOnce) {
  with_mappings("0", [](MappingRank& test_rank) {
    const Alltoall small(test_rank.member, {128 * kib});
    const Alltoall large(test_rank.member, {8 * mib});
    for (const Alltoall* call : {&large, &small}) {
      call->check(0, test_rank.stream);
      test_rank.log.expect("direct");
    }
  });
}

}  // namespace
}  // namespace stretto::test
