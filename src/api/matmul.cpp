#include "api/sized_struct.h"
#include "base/hash.h"
#include "component/matmul_call.h"

namespace stretto::api {
namespace {

constexpr std::uint64_t alignment = 16;
constexpr std::uint64_t longest_side = (std::uint64_t{1} << 31) - 1;

bool is_aligned(const void* pointer, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

void check_side(std::string_view name, std::uint64_t length, std::uint64_t unit) {
  require(length <= longest_side, "{} is {}, but must be below 2^31", name, length);
  require(length % unit == 0, "{} is {}, but must be a multiple of {}", name, length, unit);
}

void check_operand(char name, stretto_matmul_operand_t& operand, std::uint64_t vectors,
                   std::uint64_t k, std::uint64_t unit) {
  operand.stride = operand.stride != 0 ? operand.stride : k;
  require(operand.stride >= k && operand.stride % unit == 0 && operand.stride <= longest_side,
          "{}.stride is {}, but must be a multiple of {} from k, which is {}, to below 2^31", name,
          operand.stride, unit, k);
  require(operand.data != nullptr || vectors == 0, "{}.data is NULL", name);
  require(is_aligned(operand.data, alignment), "{}.data is {}, which is not aligned to {} bytes",
          name, operand.data, alignment);
  require(operand.num_scales <= 1 || operand.num_scales == vectors,
          "{}.num_scales is {}, but must be 0, 1 or {}", name, operand.num_scales, vectors);
  require((operand.scales != nullptr) == (operand.num_scales != 0) || vectors == 0,
          "{0}.scales is {1}, but {0}.num_scales is {2}", name,
          operand.scales != nullptr ? "set" : "NULL", operand.num_scales);
  require(is_aligned(operand.scales, sizeof(float)), "{}.scales is not aligned as a float is",
          name);
}

void check_matmul(stretto_matmul_reduce_scatter_args_t& args, const Team& team) {
  require(number_in(args.input) <= STRETTO_MATMUL_BFLOAT16,
          "input is {}, which is neither STRETTO_MATMUL_FP8_E4M3 nor STRETTO_MATMUL_BFLOAT16",
          number_in(args.input));
  require(number_in(args.op) == UCC_OP_SUM || number_in(args.op) == UCC_OP_AVG,
          "op is {}, which is neither UCC_OP_SUM nor UCC_OP_AVG", number_in(args.op));
  const std::uint64_t unit = alignment / bytes_per_element(args.input);
  check_side("m", args.m, 1);
  check_side("n", args.n, alignment / sizeof(std::uint16_t));
  check_side("k", args.k, unit);
  require(args.k != 0, "k is 0, but must be positive");
  check_operand('a', args.a, args.m, args.k, unit);
  check_operand('b', args.b, args.n, args.k, unit);
  require(args.out != nullptr || args.m <= team.rank() || args.n == 0,
          "out is NULL, but this rank has rows");
  require(is_aligned(args.out, alignment), "out is {}, which is not aligned to {} bytes", args.out,
          alignment);
  require(is_aligned(args.timeline, alignof(stretto_matmul_timeline_t)),
          "timeline is not aligned as its fields are");
}

Call make_matmul_call(std::unique_ptr<MatmulCall> details, const Team& team) {
  const stretto_matmul_reduce_scatter_args_t& args = details->args;
  Call call;
  call.op = Op::matmul_reduce_scatter;
  call.memory = MemoryKind::cuda;
  call.persistent = true;
  call.group = team.everyone();
  call.named_stream = args.stream;
  call.agreed_size = args.m * args.n * sizeof(std::uint16_t);
  call.signature = static_cast<std::uint32_t>(
      hash_of(name_of(call.op), args.m, args.n, std::uint64_t{number_in(args.op)}));
  call.details = std::move(details);
  return call;
}

}  // namespace
}  // namespace stretto::api

using namespace stretto;
using namespace stretto::api;

STRETTO_EXPORT ucc_status_t stretto_matmul_reduce_scatter_init(
    const stretto_matmul_reduce_scatter_args_t* args, ucc_coll_req_h* request, ucc_team_h team) {
  return guarded(__func__, [&] {
    CoreTeam& ranks = team_of(team);
    init_in_order(ranks, [&] {
      ucc_coll_req_h& result = not_null(request, "request");
      auto details = std::make_unique<MatmulCall>();
      details->args = read_sized(args, "args");
      check_matmul(details->args, ranks);
      if (ranks.shape().nodes > 1) {
        fail(UCC_ERR_NOT_SUPPORTED,
             "a fused matmul needs all ranks on one node, and these are on {}",
             ranks.shape().nodes);
      }
      result = ranks.make_task(std::make_unique<Call>(make_matmul_call(std::move(details), ranks)))
                   .release();
    });
  });
}
