// The all-reduce of sparse tensors, such as the gradients of an embedding: every rank gathers all
// entries, and adds them up in the same order.
#include <ATen/core/LegacyTypeDispatch.h>

#include "csrc/backend.h"
#include "csrc/collectives.h"

namespace stretto::python {
namespace {

at::Tensor local_sum(at::TensorList tensors, const c10d::ReduceOp& op) {
  TORCH_CHECK_VALUE(op == c10d::ReduceOp::SUM, "sparse tensors can only be summed");
  TORCH_CHECK_VALUE(!tensors.empty(), "the call was given no tensor");
  at::Tensor sum;
  for (const at::Tensor& tensor : tensors) {
    TORCH_CHECK_VALUE(tensor.is_sparse(), "a sparse all-reduce takes only tensors in COO layout");
    sum = sum.defined() ? sum + tensor : tensor;
  }
  return sum.coalesce();
}

// The number of entries, and then a hash of what all ranks must share.
at::Tensor summary_of(const at::Tensor& sparse) {
  const std::size_t form =
      c10::get_hash(sparse.sizes().vec(), sparse.sparse_dim(), sparse.scalar_type());
  return at::tensor({sparse._nnz(), static_cast<std::int64_t>(form)});
}

// Returns a tensor for the rows of all ranks.
at::Tensor add_gather_of_rows(CallBuilder& builder, const at::Tensor& rows,
                              const at::Tensor& summaries) {
  std::vector<std::int64_t> shape = rows.sizes().vec();
  const auto row_bytes = c10::multiply_integers(rows.sizes().slice(1)) * rows.element_size();
  const auto table = summaries.accessor<std::int64_t, 2>();
  std::vector<std::uint64_t> bytes;
  shape[0] = 0;
  for (int rank = 0; rank < builder.size(); ++rank) {
    shape[0] += table[rank][0];
    bytes.push_back(table[rank][0] * row_bytes);
  }
  at::Tensor all = rows.new_empty(shape);
  builder.calls.push_back({.coll_type = UCC_COLL_TYPE_ALLGATHERV,
                           .src = {.info = builder.whole(builder.source(rows))},
                           .dst = {.info_v = builder.blocks(all, std::move(bytes))}});
  return all;
}

}  // namespace

// It blocks even if it is asynchronous: the second step needs the first one's counts, and must be
// posted before the group's next collective.
Backend::WorkPointer Backend::allreduce_sparse(Tensors& tensors,
                                               const c10d::AllreduceOptions& options) {
  const at::AutoDispatchBelowADInplaceOrView untracked;
  const LaunchMode blocking{c10d::OpType::_ALLREDUCE_SPARSE, false, options.timeout};
  const CallSummary call{"all_reduce", tensors, tensors};
  at::Tensor own;
  noting_refusal(nullptr, [&] {
    TORCH_CHECK_VALUE(!batch_, "a sparse all-reduce cannot be part of a batch");
    own = local_sum(tensors, options.reduceOp);
  });

  const at::Tensor summaries = at::empty({size_, 2}, at::kLong);
  CallBuilder counts(rank_, size_);
  add_allgather(counts, summaries, summary_of(own));
  launch(counts, blocking, nullptr);
  TORCH_CHECK_VALUE((summaries.select(1, 1) == summaries[0][1]).all().item<bool>(),
                    "the ranks' sparse tensors differ in shape, sparse dimensions or dtype");

  CallBuilder entries(rank_, size_);
  const at::Tensor indices = add_gather_of_rows(entries, own._indices().t(), summaries);
  const at::Tensor values = add_gather_of_rows(entries, own._values(), summaries);
  record(entries, blocking, call);
  launch(entries, blocking, &call);
  const at::Tensor sum =
      at::_sparse_coo_tensor_unsafe(indices.t(), values, own.sizes(), own.options()).coalesce();

  CallBuilder ended(rank_, size_);
  ended.take_input(values);
  for (const at::Tensor& tensor : tensors) {
    ended.results.push_back(tensor.copy_(sum));
  }
  return options.asyncOp ? launch(ended, {blocking.type, true, options.timeout}, nullptr) : nullptr;
}

}  // namespace stretto::python
