// Staged calls that are long enough to run in chunks.
#include <atomic>
#include <numeric>
#include <random>

#include "algorithms/harness/forcing.h"
#include "staged/rig.h"
#include "support/calls.h"
#include "support/fatal.h"

namespace stretto::test {
namespace {

const std::pair<std::string, std::string> short_chunks{"STAGING_CHUNK_SIZE", "1k"};
const std::pair<std::string, std::string> staging_only{"TLS", "^GPU,nccl"};

// A copy of `values` on the device.
template <class T>
Bytes upload(const DeviceRank& self, std::vector<T>& values) {
  const Bytes host = std::as_writable_bytes(std::span(values));
  const Bytes copy(self.device.allocate(host.size()), host.size());
  self.device.copy(copy, host);
  self.device.synchronize();
  return copy;
}

template <class T>
std::vector<T> download(const DeviceRank& self, Bytes memory) {
  std::vector<T> values(memory.size() / sizeof(T));
  self.device.copy(std::as_writable_bytes(std::span(values)), memory);
  self.device.synchronize();
  return values;
}

ucc_coll_buffer_info_t info_for(Bytes memory, ucc_datatype_t type, std::size_t element_bytes) {
  return {memory.data(), memory.size() / element_bytes, type, UCC_MEMORY_TYPE_UNKNOWN};
}

TEST(StagedChunks, EveryCollectiveWorks) {
  const auto run_all = [](const DeviceRank& self) {
    for (std::uint64_t seed = 0; seed < 6 * seed_count(); ++seed) {
      for (const Op op : all_collectives) {
        Case test = random_case(op, self.member.size(), seed);
        // Two whole pieces, a little over one, and more than the most chunks.
        test.count =
            std::array<std::size_t, 3>{2048, 1100, 70'000}[seed % 3] / test.element_bytes();
        run_on_device(self, test, seed % 2 == 0 ? Post::plain : Post::on_stream);
      }
    }
  };
  on_devices("0,0,0", {short_chunks, staging_only}, run_all);
  on_devices("0,1,1", {short_chunks}, run_all);
  on_devices("0,0,1,1", {short_chunks, {"TL_HIER_TUNE", "cuda:inf"}}, run_all);
}

TEST(StagedChunks, RanksAndBuffersMayDifferInMemoryType) {
  const auto run_all = [](const DeviceRank& self) {
    for (std::uint64_t seed = 0; seed < 5 * seed_count(); ++seed) {
      for (const Op op : all_collectives) {
        Case test = random_case(op, self.member.size(), seed);
        test.count = (seed % 2 == 0 ? 5000 : 70'000) / test.element_bytes();
        const std::uint64_t places = seed % 5 == 4 ? 0 : seed + self.member.rank();
        run_on_device(self, test, Post::plain, {},
                      {{(places & 1) != 0, (places & 2) != 0}, UCC_MEMORY_TYPE_UNKNOWN});
      }
    }
  };
  on_devices("0,0,1", {short_chunks, {"MIXED_MEMORY", "y"}}, run_all);
  on_devices("0,0,1", {short_chunks, {"CALLER", "pmpi"}}, run_all);
  on_devices("0,0,0", {short_chunks, {"CALLER", "pmpi"}}, run_all);
}

TEST(StagedChunks, APeerMayHaveNoDeviceAtAll) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    const Case test{.op = Op::allgather, .size = 2, .count = 5000};
    const Settings settings{short_chunks, {"MIXED_MEMORY", "y"}};
    if (oob.oob_ep == 0) {
      with_device(oob, "0,0", settings,
                  [&](const DeviceRank& self) { run_on_device(self, test, Post::plain); });
      return;
    }
    MemberOptions options{{{"NODE_MAP", "0,0"}, {"COUNTER_START", "4294967290"}}};
    options.settings.insert(options.settings.end(), settings.begin(), settings.end());
    const Member member(oob, options);
    run_case(member, test);
    member.oob_barrier();
  });
}

// No element size divides the other, or a piece.
TEST(StagedChunks, RanksMayDifferInTheDatatypeOfAMove) {
  on_devices("0,1", {{"STAGING_CHUNK_SIZE", "1000"}}, [](const DeviceRank& self) {
    constexpr std::size_t block = 16 * 333;
    const Rank rank = self.member.rank();
    std::vector<std::uint16_t> all(block);
    std::iota(all.begin(), all.end(), 1);
    std::vector<std::uint16_t> own(all.begin() + rank * block / 2,
                                   all.begin() + (rank + 1) * block / 2);
    std::vector<std::uint16_t> zeros(block);
    const Bytes result = upload(self, zeros);
    const ucc_datatype_t type = rank == 0 ? UCC_DT_UINT8 : UCC_DT_INT128;
    ucc_coll_args_t args = call_of(UCC_COLL_TYPE_ALLGATHER);
    args.src.info = info_for(upload(self, own), type, rank == 0 ? 1 : 16);
    args.dst.info = info_for(result, type, rank == 0 ? 1 : 16);
    ASSERT_EQ(self.member.run(args), UCC_OK);
    EXPECT_EQ(download<std::uint16_t>(self, result), all);
  });
}

// A call on host memory runs whole. The last chunk is short enough for another algorithm.
TEST(StagedChunks, SumsHaveTheBitsOfTheWholeCall) {
  const auto compare = [](const DeviceRank& self) {
    const std::size_t count = self.member.size() * std::size_t{20'011};
    std::mt19937 random(self.member.rank());
    std::vector<float> terms(count);
    std::ranges::generate(terms, [&] { return std::normal_distribution<float>()(random); });
    for (const ucc_coll_type_t type :
         {UCC_COLL_TYPE_ALLREDUCE, UCC_COLL_TYPE_REDUCE, UCC_COLL_TYPE_REDUCE_SCATTER}) {
      std::vector<float> whole(type == UCC_COLL_TYPE_REDUCE_SCATTER ? 20'011 : count);
      const auto sum = [&](Bytes from, Bytes to) {
        ucc_coll_args_t args = call_of(type);
        args.src.info = info_for(from, UCC_DT_FLOAT32, sizeof(float));
        args.dst.info = info_for(to, UCC_DT_FLOAT32, sizeof(float));
        EXPECT_EQ(self.member.run(args), UCC_OK);
      };
      const Bytes in_chunks = upload(self, whole);
      sum(upload(self, terms), in_chunks);
      sum(std::as_writable_bytes(std::span(terms)), std::as_writable_bytes(std::span(whole)));
      EXPECT_TRUE(download<float>(self, in_chunks) == whole) << "collective " << type;
    }
  };
  for (const char* nodes : {"0,0,0", "0,1,2,3,4", "0,0,1,1"}) {
    on_devices(nodes, {{"STAGING_CHUNK_SIZE", "16k"}, staging_only}, compare);
  }
}

// Whole copies would take 96 MiB.
TEST(StagedChunks, PinnedMemoryDoesNotGrowWithTheCall) {
  on_devices("0,1", {}, [](const DeviceRank& self) {
    constexpr std::size_t bytes = 48 * mib;
    std::vector<int> values(bytes / sizeof(int));
    std::iota(values.begin(), values.end(), 0);
    const Bytes source = upload(self, values);
    const Bytes result(self.device.allocate(bytes), bytes);
    for (const Post how : {Post::plain, Post::on_stream}) {
      ucc_coll_args_t args =
          call_of(how == Post::plain ? UCC_COLL_TYPE_ALLREDUCE : UCC_COLL_TYPE_ALLTOALL);
      args.src.info = info_for(source, UCC_DT_INT32, sizeof(int));
      args.dst.info = info_for(result, UCC_DT_INT32, sizeof(int));
      ucc_coll_req_h request = launch::init_request(args, self.member.team());
      ASSERT_EQ(how == Post::plain ? ucc_collective_post(request) : self.post_on_stream(request),
                UCC_OK);
      EXPECT_EQ(self.member.wait(request), UCC_OK);
      EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
      const std::vector<int> got = download<int>(self, result);
      const std::size_t half = got.size() / 2;
      std::size_t wrong = 0;
      for (std::size_t at = 0; at < got.size(); ++at) {
        const std::size_t wanted =
            how == Post::plain ? 2 * at : self.member.rank() * half + at % half;
        wrong += got[at] != static_cast<int>(wanted) ? 1 : 0;
      }
      EXPECT_EQ(wrong, 0);
    }
    if (const std::optional<std::size_t> pinned = self.device.bytes_pinned_by_library()) {
      EXPECT_LE(*pinned, 32 * mib);
    }
  });
}

// Rank 0 posts the most chunks there can be while its stream is blocked and its peers have posted
// nothing. A host call follows, which must not come between two chunks.
TEST(StagedChunks, ALongPostFitsTheStreamsQueue) {
  on_devices("0,0,1", {{"STAGING_CHUNK_SIZE", "64"}}, [](const DeviceRank& self) {
    const Rank rank = self.member.rank();
    for (const Op op : {Op::allreduce, Op::alltoall, Op::alltoallv, Op::allgatherv}) {
      CheckedDeviceCall call(self, {.op = op, .size = 3, .count = 200'000}, rank);
      CheckedCall host_call({.size = 3, .count = 9}, rank);
      host_call.init(self.member.team());
      std::atomic<bool> may_go = rank != 0;
      self.device.enqueue([&] { may_go.wait(false); });
      if (rank != 0) {
        self.oob_barrier();
      }
      call.start(Post::on_stream);
      EXPECT_EQ(host_call.post(), UCC_OK);
      if (rank == 0) {
        self.oob_barrier();
        may_go = true;
        may_go.notify_one();
      }
      call.finish(Post::on_stream);
      self.member.wait(host_call.request());
      host_call.verify();
    }
  });
}

// Rank 0 waits only for its stream, while rank 1 needs the plain call to end first.
TEST(StagedChunks, APlainCallEndsWhileAStreamIsHeld) {
  on_devices("0,1", {short_chunks}, [](const DeviceRank& self) {
    const Rank rank = self.member.rank();
    for (const bool plain_is_first : {true, false}) {
      CheckedDeviceCall plain(
          self, {.op = Op::bcast, .size = 2, .count = 50000, .active_set = ActiveSet{}, .tag = 1},
          rank);
      CheckedDeviceCall held(self, {.size = 2, .count = 5000, .seed = 1}, rank);
      plain.fill_and_upload();
      self.device.synchronize();
      if (rank == 1) {
        self.oob_barrier();
        EXPECT_EQ(ucc_collective_post(plain.request()), UCC_OK);
        plain.finish(Post::plain);
        held.start(Post::on_stream);
        held.finish(Post::on_stream);
        continue;
      }
      for (const bool posts_plain : {plain_is_first, !plain_is_first}) {
        if (posts_plain) {
          EXPECT_EQ(ucc_collective_post(plain.request()), UCC_OK);
        } else {
          held.start(Post::on_stream);
        }
      }
      self.oob_barrier();
      held.finish(Post::on_stream);
      plain.finish(Post::plain);
    }
  });
}

// Rank 0 has rank 1's second vote long before it asks for it, and looks at such messages once it
// has waited for 0.2 s.
TEST(StagedChunks, ALateRankIsNoMismatch) {
  on_devices("0,0,0", {short_chunks, staging_only}, [](const DeviceRank& self) {
    for (const Post how : {Post::plain, Post::on_stream}) {
      self.oob_barrier();
      usleep(self.member.rank() == 2 ? 800'000 : 0);
      run_on_device(self, {.size = 3, .count = 5000}, how);
    }
  });
}

// The shorter count ends where a piece does, so all pieces up to there agree.
TEST(StagedChunks, CountsThatDifferOnlyInALaterChunkFail) {
  for (const auto& [sent, room] : {std::pair{1024, 2048}, {3072, 2048}, {2048, 2049}}) {
    on_devices(
        "0,1", {short_chunks, outliving, {"LOG_LEVEL", "fatal"}}, [&](const DeviceRank& self) {
          const bool sends = self.member.rank() == 0;
          std::array<std::uint32_t, 2> sent_counts{0, sends ? static_cast<std::uint32_t>(sent) : 0};
          std::array<std::uint32_t, 2> rooms{sends ? 0 : static_cast<std::uint32_t>(room), 0};
          std::array<std::uint32_t, 2> places{};
          ucc_coll_args_t args = call_of(UCC_COLL_TYPE_ALLTOALLV);
          args.src.info_v = {
              self.device.allocate(4096), reinterpret_cast<ucc_count_t*>(&sent_counts),
              reinterpret_cast<ucc_aint_t*>(&places), UCC_DT_UINT8, UCC_MEMORY_TYPE_CUDA};
          args.dst.info_v = {self.device.allocate(4096), reinterpret_cast<ucc_count_t*>(&rooms),
                             reinterpret_cast<ucc_aint_t*>(&places), UCC_DT_UINT8,
                             UCC_MEMORY_TYPE_CUDA};
          const ucc_status_t status = self.member.run(args);
          if (!sends) {
            EXPECT_EQ(status, UCC_ERR_INVALID_PARAM);
          }
        });
  }
}

// The algorithms cut long vectors into pieces too, so messages of equal length could meet.
TEST(StagedChunks, AHostBufferWhereKindsMustNotMixFails) {
  for (const Op op : {Op::allreduce, Op::bcast, Op::reduce_scatter}) {
    on_devices("0,1", {{"STAGING_CHUNK_SIZE", "512k"}, outliving, {"LOG_LEVEL", "fatal"}},
               [&](const DeviceRank& self) {
                 const bool is_first = self.member.rank() == 0;
                 CheckedDeviceCall call(self, {.op = op, .size = 2, .count = 256 * kib},
                                        self.member.rank(), {{is_first, is_first}});
                 call.start(Post::plain);
                 EXPECT_EQ(self.member.wait(call.request()), UCC_ERR_INVALID_PARAM);
               });
  }
}

}  // namespace
}  // namespace stretto::test
