// Which way a source goes, as the log tells it, and what becomes of its mapping.
#include "cuda/rig.h"

namespace stretto::test {
namespace {

using CudaMappings = WithGpu;

constexpr std::size_t block_bytes = mib;

class Party {
 public:
  Party(const ucc_oob_coll_t& oob, const char* mappings) : member(oob, options(mappings)) {}

  // Checks calls until every rank's log has had `words`.
  void call_until(const Alltoall& call, std::string_view words) {
    bool seen = false;
    for (unsigned tries = 0; tries < 500; ++tries) {
      call.check(round++, stream);
      seen = seen || log.news().find(words) != std::string::npos;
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
    std::vector<char> all(member.size());
    launch::oob_allgather(member.oob(), &mine, all.data(), 1);
    return std::count(all.begin(), all.end(), 0) == 0;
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

void with_mappings(const char* mappings, const std::function<void(Party&)>& body) {
  on_bare_processes(3, [&](const ucc_oob_coll_t& oob) {
    Party party(oob, mappings);
    body(party);
  });
}

// CUDA hands out the freed addresses again. A stale mapping would bring an earlier round's data.
TEST_F(CudaMappings, SurviveFreeAndReallocation) {
  with_mappings("2", [](Party& party) {
    for (const std::size_t bytes :
         {block_bytes, block_bytes, 3 * block_bytes, block_bytes / 8, block_bytes / 8}) {
      const Alltoall call(party.member, {bytes, Memory::ordinary});
      call.check(party.round++, party.stream);
      party.log.expect("staged");
      party.call_until(call, "direct");
      call.check(party.round++, party.stream);
      party.log.news();
    }
  });
}

TEST_F(CudaMappings, PeersLetGoOfFreedMemory) {
  with_mappings("2", [](Party& party) {
    const Alltoall other(party.member, {kib, Memory::ordinary});
    party.call_until(Alltoall(party.member, {block_bytes, Memory::ordinary}), "direct");
    party.call_until(other, "unmapped");
  });
}

TEST_F(CudaMappings, AFullCacheStagesAndThenEvictsAllButWhatAGraphUses) {
  with_mappings("2", [](Party& party) {
    const Shape shape{block_bytes / 8, Memory::ordinary};
    const std::array<Alltoall, 3> calls{
        {{party.member, shape}, {party.member, shape}, {party.member, shape}}};
    const StreamEngine engine(party.member, party.stream);
    const auto graph = capture(party.stream, [&] {
      ucc_coll_req_h request = calls[0].init(calls[0].args());
      engine.post(request);
      launch::check(ucc_collective_finalize(request), "finalize");
    });
    party.log.expect("staged: not all peers have mapped");
    party.call_until(calls[1], "direct");
    calls[2].check(party.round++, party.stream);
    party.log.expect("staged: all of UCC_TL_CUDA_MAPPINGS are in use");
    party.call_until(calls[2], "direct");

    calls[1].check(party.round++, party.stream);
    party.log.expect("staged");
    calls[0].check(party.round++, party.stream);
    party.log.expect("direct");
    calls[0].fill(party.round, party.stream);
    must(cudaGraphLaunch(graph.get(), party.stream));
    calls[0].verify(party.round, party.stream);
  });
}

TEST_F(CudaMappings, OtherMemoryIsStagedAndTheLogSaysWhy) {
  with_mappings("2", [](Party& party) {
    for (const Memory memory : {Memory::segments, Memory::managed}) {
      Alltoall(party.member, {memory == Memory::managed ? 128 * kib : block_bytes, memory})
          .check(0, party.stream);
      party.log.expect("source staged: it is not one allocation of cudaMalloc");
    }
    Alltoall(party.member, {block_bytes, Memory::ordinary, true}).check(0, party.stream);
    party.log.expect("staged: in place");
  });
}

TEST_F(CudaMappings, ALateSlabIsStagedUntilEveryPeerHasMappedIt) {
  with_mappings("0", [](Party& party) {
    Alltoall(party.member, {block_bytes, Memory::ordinary}).check(0, party.stream);
    party.log.expect("staged");
    party.call_until(Alltoall(party.member, {block_bytes}), "direct");
  });
}

TEST_F(CudaMappings, SlabsFromBeforeTheFirstCallAreDirectAtOnce) {
  with_mappings("0", [](Party& party) {
    const Alltoall small(party.member, {128 * kib});
    const Alltoall large(party.member, {8 * mib});
    for (const Alltoall* call : {&large, &small}) {
      call->check(0, party.stream);
      party.log.expect("direct");
    }
  });
}

}  // namespace
}  // namespace stretto::test
