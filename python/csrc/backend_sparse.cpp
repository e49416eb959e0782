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

// On the CPU the group's later collectives may have been posted by now, on some ranks only. So the
// blocks travel as messages, which need no order with those.
void add_messages(CallBuilder& builder, const at::Tensor& all, const at::Tensor& rows,
                  at::IntArrayRef counts) {
  const std::vector<at::Tensor> blocks = all.split_with_sizes(counts);
  const int rank = builder.rank();
  blocks[rank].copy_(rows);
  const auto add = [&](int sender, int receiver) {
    if (blocks[sender].numel() != 0) {
      builder.calls.emplace_back(collective_message_args(sender, receiver)).src.info =
          builder.whole(blocks[sender]);
    }
  };
  for (int distance = 1; distance < builder.size(); ++distance) {
    add((rank + builder.size() - distance) % builder.size(), rank);
    add(rank, (rank + distance) % builder.size());
  }
}

// Returns a tensor for the rows of all ranks.
at::Tensor add_gather_of_rows(CallBuilder& builder, const at::Tensor& rows,
                              at::IntArrayRef counts) {
  std::vector<std::int64_t> shape = rows.sizes().vec();
  shape[0] = c10::sum_integers(counts);
  at::Tensor all = rows.new_empty(shape);
  if (rows.is_cpu()) {
    add_messages(builder, all, rows, counts);
    return all;
  }
  const auto row_bytes = c10::multiply_integers(rows.sizes().slice(1)) * rows.element_size();
  std::vector<std::uint64_t> bytes;
  for (const std::int64_t count : counts) {
    bytes.push_back(count * row_bytes);
  }
  builder.calls.push_back({.coll_type = UCC_COLL_TYPE_ALLGATHERV,
                           .src = {.info = builder.whole(builder.source(rows))},
                           .dst = {.info_v = builder.blocks(all, std::move(bytes))}});
  return all;
}

// One call's steps. Each needs the calls of the one before to have ended.
struct SparseSum {
  void gather_summaries(CallBuilder& builder) {
    summaries = at::empty({builder.size(), 2}, at::kLong);
    add_allgather(builder, summaries, summary_of(own));
  }

  void gather_entries(CallBuilder& builder) {
    TORCH_CHECK_VALUE((summaries.select(1, 1) == summaries[0][1]).all().item<bool>(),
                      "the ranks' sparse tensors differ in shape, sparse dimensions or dtype");
    const at::Tensor column = summaries.select(1, 0).contiguous();
    const at::IntArrayRef counts(column.data_ptr<std::int64_t>(), column.numel());
    indices = add_gather_of_rows(builder, own._indices().t(), counts);
    values = add_gather_of_rows(builder, own._values(), counts);
  }

  at::Tensor result() const {
    return at::_sparse_coo_tensor_unsafe(indices.t(), values, own.sizes(), own.options())
        .coalesce();
  }

  bool take_next_step(CallBuilder& builder) {
    const at::AutoDispatchBelowADInplaceOrView untracked;
    if (!values.defined()) {
      if (earlier.expired()) {  // All calls' messages have one tag, and match in order.
        gather_entries(builder);
      }
      return false;
    }
    const at::Tensor sum = result();
    for (const at::Tensor& tensor : tensors) {
      builder.copies.push_back({tensor, sum});
    }
    return true;
  }

  std::vector<at::Tensor> tensors;
  std::weak_ptr<const void> earlier;
  at::Tensor own, summaries, indices, values;
};

}  // namespace

// On a GPU it blocks even if it is asynchronous: the stream needs the counts before it can go on.
Backend::WorkPointer Backend::allreduce_sparse(Tensors& tensors,
                                               const c10d::AllreduceOptions& options) {
  const at::AutoDispatchBelowADInplaceOrView untracked;
  const LaunchMode mode{c10d::OpType::_ALLREDUCE_SPARSE, options.asyncOp, options.timeout};
  const CallSummary call{"all_reduce", tensors, tensors};
  const auto sum = std::make_shared<SparseSum>(SparseSum{.tensors = tensors});
  noting_refusal(nullptr, [&] {
    TORCH_CHECK_VALUE(!batch_, "a sparse all-reduce cannot be part of a batch");
    sum->own = local_sum(tensors, options.reduceOp);
  });
  CallBuilder first(rank_, size_);
  sum->gather_summaries(first);

  if (sum->own.is_cpu()) {
    first.results.assign(tensors.begin(), tensors.end());
    for (const at::Tensor& tensor : tensors) {
      // A step must not drop the last reference to these, which may need the GIL.
      first.held.append({tensor, tensor._indices(), tensor._values()});
    }
    std::unique_lock lock(mutex_);
    sum->earlier = std::exchange(latest_sparse_sum_, sum);
    lock.unlock();
    first.next_step = [sum](CallBuilder& builder) { return sum->take_next_step(builder); };
    record(first, mode, call);
    return launch(first, mode, &call);
  }

  const LaunchMode blocking{mode.type, false, mode.timeout};
  launch(first, blocking, nullptr);
  CallBuilder entries(rank_, size_);
  sum->gather_entries(entries);
  record(entries, blocking, call);
  launch(entries, blocking, &call);

  const at::Tensor result = sum->result();
  CallBuilder ended(rank_, size_);
  ended.take_input(sum->values);
  for (const at::Tensor& tensor : tensors) {
    ended.results.push_back(tensor.copy_(result));
  }
  return mode.is_async ? launch(ended, mode, nullptr) : nullptr;
}

}  // namespace stretto::python
