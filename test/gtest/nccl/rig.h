// Ranks that NCCL and Stretto both take for separate nodes, joined by TCP on loopback.
#pragma once

#include <dlfcn.h>

#include "cuda/trial_runner.h"
#include "memory/datatype.h"

namespace stretto::test {

// A fixture that skips the test without a GPU or without NCCL.
class WithNccl : public testing::Test {
  void SetUp() override {
    SKIP_WITHOUT_GPU();
    SKIP_WITHOUT_UCX();
    if (!is_true_in_a_child([] { return dlopen("libnccl.so.2", RTLD_LAZY) != nullptr; })) {
      GTEST_SKIP() << "libnccl.so.2 is not on the loader's path";
    }
  }
};

// Call this before the rank opens the library.
inline void place_on(unsigned node, unsigned nccl_host) {
  setenv("UCC_NODE_MAP", std::to_string(node).c_str(), 1);
  setenv("NCCL_HOSTID", std::to_string(nccl_host).c_str(), 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
  setenv("UCX_TLS", "tcp,self", 1);
}

inline void on_nodes(unsigned ranks, const MemberOptions& options,
                     const std::function<void(Member&)>& body) {
  on_bare_processes(ranks, [&](const ucc_oob_coll_t& oob) {
    place_on(oob.oob_ep, oob.oob_ep);
    Member member(oob, options);
    body(member);
  });
}

// A rank with a stream, and a vector on its GPU that it reduces in place.
class VectorRank : NonMovable {
 public:
  static constexpr std::size_t capacity = 8 * mib;

  explicit VectorRank(const Member& own) : member(own) {}

  ucc_coll_args_t allreduce(std::size_t count, ucc_datatype_t type = UCC_DT_INT32,
                            ucc_reduction_op_t op = UCC_OP_SUM) const {
    ucc_coll_args_t args{.mask = UCC_COLL_ARGS_FIELD_FLAGS, .coll_type = UCC_COLL_TYPE_ALLREDUCE};
    args.flags = UCC_COLL_ARGS_FLAG_IN_PLACE;
    args.op = op;
    args.src.info = args.dst.info = {memory_.get(), count, type, UCC_MEMORY_TYPE_CUDA};
    return args;
  }

  template <class T>
  std::vector<T> reduced(std::vector<T> values, ucc_datatype_t type, ucc_reduction_op_t op) const {
    const std::size_t bytes = values.size() * sizeof(T);
    must(cudaMemcpyAsync(memory_.get(), values.data(), bytes, cudaMemcpyDefault, stream));
    ucc_coll_req_h request = post(allreduce(bytes / Datatype(type).bytes(), type, op));
    EXPECT_EQ(launch::choice_of(request).transport, "nccl");
    must(cudaMemcpyAsync(values.data(), memory_.get(), bytes, cudaMemcpyDefault, stream));
    must(cudaStreamSynchronize(stream));
    launch::check(finish(request), "allreduce");
    return values;
  }

  // Connects the ranks with a checked call.
  void warm_up() const {
    EXPECT_EQ(reduced<int>({1}, UCC_DT_INT32, UCC_OP_SUM)[0], static_cast<int>(member.size()));
  }

  ucc_coll_req_h post(const ucc_coll_args_t& args) const {
    ucc_coll_req_h request = launch::init_request(args, member.team());
    engine.post(request);
    return request;
  }

  ucc_status_t finish(ucc_coll_req_h request) const {
    const ucc_status_t status = member.wait(request);
    ucc_collective_finalize(request);
    return status;
  }

  std::shared_ptr<CUgraphExec_st> captured(const ucc_coll_args_t& args) const {
    return capture(stream, [&] { launch::check(finish(post(args)), "capturing"); });
  }

  const Member& member;
  cudaStream_t stream = use_gpu(member);
  const StreamEngine engine{member, stream};

 private:
  std::shared_ptr<void> memory_ = allocate(member, Memory::ordinary, capacity);
};

}  // namespace stretto::test
