// Library memory, memory that the caller maps, and the one-sided calls that rest on it.
#include <stretto/memory.h>
#include <sys/mman.h>

#include "component/component.h"
#include "component/registrar.h"
#include "faults/outcomes.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const MemberOptions on_shm{{{"TLS", "shm"}}};

TEST(Memory, AllocationsAreDisjointAndFreedSpaceIsReused) {
  on_processes(1, on_shm, [](Member& member) {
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

ucc_status_t map(ucc_context_h context, void* address, std::size_t bytes, void*& handle) {
  ucc_mem_map_t segment{address, bytes};
  const ucc_mem_map_params_t params{&segment, 1};
  std::size_t handle_bytes = 0;
  return ucc_mem_map(context, UCC_MEM_MAP_MODE_EXPORT, &params, &handle_bytes, &handle);
}

// Every rank's handle of its `values`, imported.
class GlobalHandles : NonMovable {
 public:
  GlobalHandles(const Member& member, std::span<int> values) {
    ucc_mem_map_t segment{values.data(), values.size_bytes()};
    const ucc_mem_map_params_t params{&segment, 1};
    std::size_t bytes = 0;
    EXPECT_EQ(ucc_mem_map(member.context(), UCC_MEM_MAP_MODE_EXPORT, &params, &bytes, &exported),
              UCC_OK);
    std::vector<char> all(member.size() * bytes);
    launch::oob_allgather(member.oob(), exported, all.data(), bytes);
    for (Rank rank = 0; rank < member.size(); ++rank) {
      void*& copy =
          imported.emplace_back(std::memcpy(std::malloc(bytes), &all[rank * bytes], bytes));
      EXPECT_EQ(ucc_mem_map(member.context(), UCC_MEM_MAP_MODE_IMPORT, &params, &bytes, &copy),
                UCC_OK);
    }
  }
  ~GlobalHandles() {
    for (void*& handle : imported) {
      EXPECT_EQ(ucc_mem_unmap(&handle), UCC_OK);
    }
    EXPECT_TRUE(exported == nullptr || ucc_mem_unmap(&exported) == UCC_OK);
    EXPECT_EQ(exported, nullptr);
  }

  void name_destination(ucc_coll_args_t& args) {
    args.mask |= UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH;
    args.flags |= UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS | UCC_COLL_ARGS_FLAG_DST_MEMH_GLOBAL;
    args.dst_memh.global_memh = imported.data();
  }

  void* exported = nullptr;
  std::vector<void*> imported;
};

TEST(Mapping, ARangeMustBeMappedInTheProcess) {
  on_processes(1, on_shm, [](Member& member) {
    const std::size_t page = getpagesize();
    const std::size_t hole = 256 * mib;  // What a sanitizer maps meanwhile cannot fill it.
    auto* pages = static_cast<char*>(
        mmap(nullptr, hole + 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    ASSERT_EQ(munmap(pages + page, hole), 0);
    void* handle = nullptr;
    for (const std::span<char> range :
         {std::span(pages + 1, page), std::span(pages, hole + 2 * page),
          std::span<char>(static_cast<char*>(nullptr), 1)}) {
      EXPECT_THAT(log_of([&] { map(member.context(), range.data(), range.size(), handle); }),
                  HasSubstr("are not all host memory of this process"));
      EXPECT_EQ(handle, nullptr);
    }
    ASSERT_EQ(map(member.context(), pages + 1, page - 1, handle), UCC_OK);
    EXPECT_EQ(ucc_mem_unmap(&handle), UCC_OK);
  });
}

// A transport that lists the lengths of the ranges that it has registered.
struct RegisteringTransport final : Transport {
  struct Opened final : TransportContext, Registrar {
    std::unique_ptr<TransportTeam> join(Team& /*team*/) override { return nullptr; }
    std::shared_ptr<void> register_memory(Bytes range, MemoryKind /*kind*/) override {
      lengths.push_back(range.size());
      return {nullptr, [range](void*) { std::erase(lengths, range.size()); }};
    }
  };

  std::string_view name() const override { return "registering"; }
  std::uint32_t score() const override { return 1; }
  std::vector<const Algorithm*> algorithms() const override { return {}; }
  bool serves(const TeamShape& /*shape*/) const override { return false; }
  std::unique_ptr<TransportContext> open(Context& /*context*/,
                                         const Logger& /*log*/) const override {
    return std::make_unique<Opened>();
  }

  static inline std::vector<std::size_t> lengths;
};

TEST(Mapping, ARegistrationLastsAsLongAsItsHandleAndContext) {
  on_bare_processes(1, [](const ucc_oob_coll_t& oob) {
    register_component(*new RegisteringTransport);
    std::array<int, 4> values{};
    void* outlives_context = nullptr;
    {
      const Member member(oob);
      ASSERT_EQ(map(member.context(), values.data(), 3, outlives_context), UCC_OK);
      GlobalHandles handles(member, values);
      EXPECT_EQ(ucc_mem_unmap(handles.imported.data()), UCC_OK);
      handles.imported.clear();
      EXPECT_THAT(RegisteringTransport::lengths, ElementsAre(3, sizeof values));
      EXPECT_EQ(ucc_mem_unmap(&handles.exported), UCC_OK);
      EXPECT_THAT(RegisteringTransport::lengths, ElementsAre(3));
    }
    EXPECT_THAT(RegisteringTransport::lengths, ElementsAre());
    EXPECT_EQ(ucc_mem_unmap(&outlives_context), UCC_OK);
  });
}

TEST(Mapping, ACallsBuffersMustLieWithinTheirHandles) {
  on_processes(2, {{{"TLS", "shm"}, {"TL_SHM_TUNE", "alltoall:@onesided"}}}, [](Member& member) {
    const int own = static_cast<int>(member.rank());
    std::array src{10 * own, 10 * own + 1};
    std::array dst{-1, -1, -1};
    GlobalHandles handles(member, std::span(dst).first(2));
    ucc_coll_args_t args = call_of(UCC_COLL_TYPE_ALLTOALL, src, std::span(dst).first(2));
    handles.name_destination(args);
    EXPECT_EQ(member.run(args), UCC_OK);
    EXPECT_THAT(dst, ElementsAre(own, 10 + own, -1));

    const auto complaint = [&](const ucc_coll_args_t& bad) {
      return log_of([&] { EXPECT_EQ(member.run(bad), UCC_ERR_INVALID_PARAM); });
    };
    ucc_coll_args_t shifted = args;
    shifted.dst.info.buffer = &dst[1];
    EXPECT_THAT(complaint(shifted), HasSubstr("destination is not within"));
    ucc_coll_args_t with_source = args;
    with_source.mask |= UCC_COLL_ARGS_FIELD_MEM_MAP_SRC_MEMH;
    with_source.src_memh.local_memh = handles.exported;
    EXPECT_THAT(complaint(with_source), HasSubstr("source is not within"));
    with_source.src_memh.local_memh = handles.imported[1 - own];
    EXPECT_THAT(complaint(with_source), HasSubstr("exported by another rank"));
    with_source.src_memh.local_memh = &args;
    EXPECT_THAT(complaint(with_source), HasSubstr("not one that ucc_mem_map exported"));
    ASSERT_EQ(ucc_mem_unmap(&handles.exported), UCC_OK);
    EXPECT_THAT(complaint(args), HasSubstr("dst_memh has been unmapped"));
  });
}

// Each of two ranks sends one value to each, and passes `places` as the destination's
// displacements.
struct OneSided : NonMovable {
  OneSided(const Member& member, std::array<std::uint32_t, 2> places)
      : src{10 * static_cast<int>(member.rank()), 10 * static_cast<int>(member.rank()) + 1},
        places(places),
        handles(member, segment) {
    const auto wide = [](auto& array) { return reinterpret_cast<std::uint64_t*>(array.data()); };
    args.mask |= UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER;
    args.src.info_v = {src.data(), wide(counts), wide(starts), UCC_DT_INT32};
    args.dst.info_v = {&segment[1], wide(counts), wide(this->places), UCC_DT_INT32};
    handles.name_destination(args);
  }

  std::array<int, 2> src;
  std::array<int, 4> segment{-1, -1, -1, -1};
  std::array<std::uint32_t, 2> counts{1, 1};
  std::array<std::uint32_t, 2> starts{0, 1};
  std::array<std::uint32_t, 2> places;
  GlobalHandles handles;
  ucc_coll_args_t args = call_of(UCC_COLL_TYPE_ALLTOALLV);
};

void expect_senders_to_place_their_blocks(const MemberOptions& options) {
  on_processes(2, options, [](Member& member) {
    const int own = static_cast<int>(member.rank());
    const std::uint32_t place = 2 * (1 - own);
    OneSided call(member, {place, place});
    call.args.dst.info_v.counts = nullptr;
    EXPECT_EQ(member.run(call.args), UCC_OK);
    EXPECT_THAT(call.segment, ElementsAre(-1, 10 + own, -1, own));

    OneSided usual(member, {2, 0});
    usual.args.mask &= ~std::uint64_t{UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER};
    EXPECT_EQ(member.run(usual.args), UCC_OK);
    EXPECT_THAT(usual.segment, ElementsAre(-1, 10 + own, -1, own));
  });
}

TEST(OneSidedAlltoallv, SendersPlaceTheirBlocks) {
  for (const char* check : {"n", "y"}) {
    expect_senders_to_place_their_blocks(
        {{{"TLS", "shm"}, {"TL_SHM_TUNE", "alltoallv:@onesided"}, {"CHECK", check}}});
  }
}

TEST(OneSidedAlltoallv, UpstreamsRuleHoldsWhereSharedMemoryScoresHigher) {
  SKIP_WITHOUT_UCX();
  expect_senders_to_place_their_blocks({{{"TL_UCP_TUNE", "alltoallv:0-inf:@onesided"}}});
}

TEST(OneSidedAlltoallv, IsRefusedIfTheRulesTransportIsNotUsed) {
  SKIP_WITHOUT_UCX();
  on_processes(2, {{{"TLS", "shm"}, {"TL_UCP_TUNE", "alltoallv:@onesided"}}}, [](Member& member) {
    OneSided call(member, {2, 0});
    EXPECT_EQ(member.run(call.args), UCC_ERR_NOT_SUPPORTED);
    EXPECT_THAT(stretto_last_error(), HasSubstr("does not use tl/ucp"));
    call.args.mask &= ~std::uint64_t{UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER};
    EXPECT_EQ(member.run(call.args), UCC_OK);
  });
}

TEST(OneSidedAlltoallv, WithoutARuleItsArgumentsHaveTheUsualMeaning) {
  on_processes(2, on_shm, [](Member& member) {
    const int own = static_cast<int>(member.rank());
    OneSided call(member, {2, 0});
    EXPECT_EQ(member.run(call.args), UCC_OK);
    EXPECT_THAT(call.segment, ElementsAre(-1, 10 + own, -1, own));
  });
}

TEST(OneSidedAlltoallv, NothingLandsOutsideTheMappedSegment) {
  const MemberOptions options{
      {{"TLS", "shm"}, {"TL_SHM_TUNE", "alltoallv:@onesided"}, {"LOG_LEVEL", "fatal"}}};
  on_processes(2, options, [](Member& member) {
    OneSided call(member, {member.rank() == 1 ? 3U : 0U, member.rank()});
    ucc_coll_args_t unmapped = call.args;
    unmapped.dst_memh.global_memh = nullptr;
    EXPECT_THAT(log_of([&] { member.run(unmapped); }), HasSubstr("segment of the context's"));
    EXPECT_EQ(member.run(call.args), UCC_ERR_INVALID_PARAM);
    EXPECT_THAT(failure_of(member.team()), HasSubstr("rank 1 puts 4 bytes at offset 16"));
  });
}

}  // namespace
}  // namespace stretto::test
