#include "csrc/collectives.h"

#include "csrc/reduction.h"

namespace stretto::python {
namespace {

using Counts = std::vector<std::uint64_t>;

constexpr std::uint64_t in_place = UCC_COLL_ARGS_FLAG_IN_PLACE;

// `all` holds a `part` for each rank.
void check_parts(const Job& job, const at::Tensor& all, const at::Tensor& part) {
  check_dtypes(all, part);
  TORCH_CHECK_VALUE(all.numel() == part.numel() * job.size(), "a tensor of ", all.numel(),
                    " elements does not hold ", part.numel(), " for each of ", job.size(),
                    " ranks");
}

// `list` has a tensor for each rank, and this rank's is as long as `own`.
void check_list(const Job& job, at::TensorList list, const at::Tensor& own) {
  TORCH_CHECK_VALUE(std::ssize(list) == job.size(), "a list of ", list.size(),
                    " tensors was given in a group of ", job.size(), " ranks");
  for (const at::Tensor& tensor : list) {
    check_dtypes(tensor, own);
  }
  TORCH_CHECK_VALUE(list[job.rank()].numel() == own.numel(),
                    "this rank's own entry in the list has ", list[job.rank()].numel(),
                    " elements, and should have ", own.numel());
}

bool are_equally_long(at::TensorList list) {
  return std::all_of(list.begin(), list.end(),
                     [&](const at::Tensor& tensor) { return tensor.numel() == list[0].numel(); });
}

void check_equal_list(const Job& job, at::TensorList list, const at::Tensor& own) {
  check_list(job, list, own);
  TORCH_CHECK_VALUE(are_equally_long(list), "every tensor in the list must have ", own.numel(),
                    " elements");
}

Counts bytes_of_each(at::TensorList list) {
  Counts counts;
  for (const at::Tensor& tensor : list) {
    counts.push_back(tensor.nbytes());
  }
  return counts;
}

// No splits stand for equal ones.
Counts bytes_of_splits(const Job& job, const at::Tensor& tensor, at::IntArrayRef splits) {
  const std::int64_t rows = tensor.dim() == 0 ? 1 : tensor.size(0);
  if (splits.empty()) {
    TORCH_CHECK_VALUE(rows % job.size() == 0, rows, " rows cannot be split equally among ",
                      job.size(), " ranks");
    return Counts(job.size(), tensor.nbytes() / job.size());
  }
  TORCH_CHECK_VALUE(std::ssize(splits) == job.size(), splits.size(),
                    " split sizes were given in a group of ", job.size(), " ranks");
  Counts counts;
  std::int64_t left = rows;
  for (const std::int64_t split : splits) {
    left = split >= 0 && split <= left ? left - split : -1;
    counts.push_back(rows == 0 ? 0 : tensor.nbytes() / rows * split);
  }
  TORCH_CHECK_VALUE(left == 0, "the split sizes ", splits, " do not divide up ", rows, " rows");
  return counts;
}

}  // namespace

void add_allreduce(Job& job, const at::Tensor& tensor, const c10d::ReduceOp& op) {
  const at::Tensor flat = job.source_and_destination(tensor);
  const Reduction reduction(op, tensor.scalar_type());
  const at::Tensor terms = reduction.terms(flat);
  job.copy_at_end(tensor, terms);
  job.calls.push_back({.coll_type = UCC_COLL_TYPE_ALLREDUCE,
                       .dst = {.info = reduction.whole(job, terms)},
                       .op = reduction.op(),
                       .flags = in_place});
}

void add_reduce(Job& job, const at::Tensor& tensor, const c10d::ReduceOp& op, std::int64_t root) {
  const at::Tensor flat = job.source_and_destination(tensor);
  const Reduction reduction(op, tensor.scalar_type());
  const at::Tensor terms = reduction.terms(flat);
  const ucc_coll_buffer_info_t buffer = reduction.whole(job, terms);
  const bool is_root = root == job.rank();
  if (is_root) {
    job.copy_at_end(tensor, terms);
  }
  job.calls.push_back({.coll_type = UCC_COLL_TYPE_REDUCE,
                       .src = {.info = buffer},
                       .dst = {.info = buffer},
                       .op = reduction.op(),
                       .flags = is_root ? in_place : 0,
                       .root = job.checked_rank(root, "the root")});
}

void add_reduce_scatter(Job& job, const at::Tensor& output, const at::Tensor& input,
                        const c10d::ReduceOp& op) {
  const at::Tensor flat = job.source(input);
  check_parts(job, input, output);
  const Reduction reduction(op, input.scalar_type());
  const at::Tensor terms = reduction.terms(flat);
  const at::Tensor result = job.destination(output, terms, reduction.working_type());
  job.calls.push_back({.coll_type = UCC_COLL_TYPE_REDUCE_SCATTER,
                       .src = {.info = reduction.whole(job, terms)},
                       .dst = {.info = reduction.whole(job, result)},
                       .op = reduction.op()});
}

void add_reduce_scatter(Job& job, const at::Tensor& output, at::TensorList inputs,
                        const c10d::ReduceOp& op) {
  check_list(job, inputs, output);
  if (are_equally_long(inputs)) {
    return add_reduce_scatter(job, output, job.source(inputs), op);
  }
  const Reduction reduction(op, output.scalar_type());
  const at::Tensor terms = reduction.terms(job.source(inputs));
  const at::Tensor result = job.destination(output, {}, reduction.working_type());
  Counts counts;
  for (const at::Tensor& input : inputs) {
    counts.push_back(reduction.count_of(input));
  }
  job.calls.push_back({.coll_type = UCC_COLL_TYPE_REDUCE_SCATTERV,
                       .src = {.info = reduction.whole(job, terms)},
                       .dst = {.info_v = job.blocks(result, counts, reduction.datatype())},
                       .op = reduction.op()});
}

void add_broadcast(Job& job, const at::Tensor& tensor, std::int64_t root) {
  const bool is_root = root == job.rank();
  const at::Tensor flat = is_root ? job.source_and_result(tensor) : job.destination(tensor);
  job.calls.push_back({.coll_type = UCC_COLL_TYPE_BCAST,
                       .src = {.info = job.whole(flat)},
                       .root = job.checked_rank(root, "the root")});
}

void add_allgather(Job& job, const at::Tensor& output, const at::Tensor& input) {
  const at::Tensor sent = job.source(input);
  check_parts(job, output, input);
  // Sharded training gathers around its own part.
  const bool is_own_part =
      output.layout() == c10::kStrided && output.is_contiguous() &&
      sent.const_data_ptr() ==
          static_cast<const char*>(output.const_data_ptr()) + job.rank() * sent.nbytes();
  const at::Tensor all = job.destination(output, is_own_part ? at::Tensor() : sent);
  job.calls.push_back({.coll_type = UCC_COLL_TYPE_ALLGATHER,
                       .src = {.info = job.whole(sent)},
                       .dst = {.info = job.whole(all)},
                       .flags = is_own_part && all.is_same(output) ? in_place : 0});
}

void add_allgather(Job& job, at::TensorList outputs, const at::Tensor& input) {
  check_list(job, outputs, input);
  ucc_coll_args_t call{.src = {.info = job.whole(job.source(input))}};
  const at::Tensor all = job.destination(outputs);
  if (are_equally_long(outputs)) {
    call.coll_type = UCC_COLL_TYPE_ALLGATHER;
    call.dst.info = job.whole(all);
  } else {
    call.coll_type = UCC_COLL_TYPE_ALLGATHERV;
    call.dst.info_v = job.blocks(all, bytes_of_each(outputs));
  }
  job.calls.push_back(call);
}

void add_gather(Job& job, const at::Tensor& output, const at::Tensor& input, std::int64_t root) {
  const at::Tensor sent = job.source(input);
  ucc_coll_args_t call{.coll_type = UCC_COLL_TYPE_GATHER,
                       .src = {.info = job.whole(sent)},
                       .root = job.checked_rank(root, "the root")};
  if (root == job.rank()) {
    check_parts(job, output, input);
    call.dst.info = job.whole(job.destination(output, sent));
  }
  job.calls.push_back(call);
}

void add_gather(Job& job, at::TensorList outputs, const at::Tensor& input, std::int64_t root) {
  ucc_coll_args_t call{.coll_type = UCC_COLL_TYPE_GATHER,
                       .src = {.info = job.whole(job.source(input))},
                       .root = job.checked_rank(root, "the root")};
  if (root == job.rank()) {
    check_equal_list(job, outputs, input);
    call.dst.info = job.whole(job.destination(outputs));
  }
  job.calls.push_back(call);
}

void add_scatter(Job& job, const at::Tensor& output, at::TensorList inputs, std::int64_t root) {
  ucc_coll_args_t call{.coll_type = UCC_COLL_TYPE_SCATTER,
                       .dst = {.info = job.whole(job.destination(output))},
                       .root = job.checked_rank(root, "the root")};
  if (root == job.rank()) {
    check_equal_list(job, inputs, output);
    call.src.info = job.whole(job.source(inputs));
  }
  job.calls.push_back(call);
}

void add_alltoall(Job& job, const at::Tensor& output, const at::Tensor& input,
                  at::IntArrayRef output_rows, at::IntArrayRef input_rows) {
  check_dtypes(output, input);
  const at::Tensor sent = job.source(input);
  const at::Tensor received = job.destination(output, sent);
  Counts sent_bytes = bytes_of_splits(job, input, input_rows);
  Counts received_bytes = bytes_of_splits(job, output, output_rows);
  if (output_rows.empty() && input_rows.empty()) {
    job.calls.push_back({.coll_type = UCC_COLL_TYPE_ALLTOALL,
                         .src = {.info = job.whole(sent)},
                         .dst = {.info = job.whole(received)}});
    return;
  }
  job.calls.push_back({.coll_type = UCC_COLL_TYPE_ALLTOALLV,
                       .src = {.info_v = job.blocks(sent, std::move(sent_bytes))},
                       .dst = {.info_v = job.blocks(received, std::move(received_bytes))}});
}

void add_alltoall(Job& job, at::TensorList outputs, at::TensorList inputs) {
  TORCH_CHECK_VALUE(std::ssize(inputs) == job.size(), "a list of ", inputs.size(),
                    " tensors was given in a group of ", job.size(), " ranks");
  check_list(job, outputs, inputs[job.rank()]);
  check_list(job, inputs, outputs[job.rank()]);
  job.calls.push_back(
      {.coll_type = UCC_COLL_TYPE_ALLTOALLV,
       .src = {.info_v = job.blocks(job.source(inputs), bytes_of_each(inputs))},
       .dst = {.info_v = job.blocks(job.destination(outputs), bytes_of_each(outputs))}});
}

void add_barrier(Job& job) { job.calls.push_back({.coll_type = UCC_COLL_TYPE_BARRIER}); }

}  // namespace stretto::python
