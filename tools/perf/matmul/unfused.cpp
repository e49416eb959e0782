#include "perf/matmul/unfused.h"

namespace stretto::perf::matmul {
namespace {

gpu::GemmShape whole_product(const Problem& problem, const CheckedMatmul::Args& args) {
  const bool is_fp8 = args.input == STRETTO_MATMUL_FP8_E4M3;
  const bool scaled = STRETTO_GEMM_TAKES_SCALES && is_fp8 && problem.a_scaling == Scaling::vector;
  return {.input = is_fp8 ? CUDA_R_8F_E4M3 : CUDA_R_16BF,
          .rows = args.m,
          .columns = args.n,
          .k = args.k,
          .a_stride = args.a.stride,
          .b_stride = args.b.stride,
          .fast_accumulation = problem.fast_accumulation,
          .row_scales = scaled ? args.a.scales : nullptr,
          .column_scales = scaled ? args.b.scales : nullptr};
}

}  // namespace

Unfused::Unfused(const Job& job, const Problem& problem, const CheckedMatmul::Args& args)
    : job_(job),
      args_(args),
      product_(job, args.m * args.n * sizeof(std::uint16_t), /*from_library=*/true),
      gemm_(whole_product(problem, args)),
      engine_(launch::create_engine(job.member().team(), job.stream())) {
  init_reduce_scatter(problem);
}

void Unfused::init_reduce_scatter(const Problem& problem) {
  const Rank ranks = job_.size();
  std::vector<std::uint64_t> counts(ranks);
  for (Rank owner = 0; owner < ranks; ++owner) {
    counts[owner] = problem.rows_of(owner, ranks) * args_.n;
  }
  ucc_coll_args_t call{
      .mask = UCC_COLL_ARGS_FIELD_FLAGS,
      .coll_type = UCC_COLL_TYPE_REDUCE_SCATTER,
      .src = {.info = {product_.data(), args_.m * args_.n, UCC_DT_BFLOAT16, UCC_MEMORY_TYPE_CUDA}},
      .dst = {.info = {args_.out, counts[0], UCC_DT_BFLOAT16, UCC_MEMORY_TYPE_CUDA}},
      .op = args_.op,
      .flags = UCC_COLL_ARGS_FLAG_PERSISTENT | UCC_COLL_ARGS_FLAG_COUNT_64BIT};
  if (args_.m % ranks != 0) {
    call.coll_type = UCC_COLL_TYPE_REDUCE_SCATTERV;
    call.dst.info_v = {args_.out, counts.data(), nullptr, UCC_DT_BFLOAT16, UCC_MEMORY_TYPE_CUDA};
  }
  request_.reset(launch::init_request(call, job_.member().team()));
}

void Unfused::multiply() const {
  gemm_.enqueue(args_.a.data, args_.b.data, product_.data(), workspace_.get(),
                static_cast<cudaStream_t>(job_.stream()));
}

void Unfused::reduce_scatter() const {
  launch::check(launch::post_on_stream(engine_.get(), request_.get()), "reduce_scatter");
}

void Unfused::wait() const { launch::check(job_.member().wait(request_.get()), "reduce_scatter"); }

}  // namespace stretto::perf::matmul
