#include "csrc/collectives.h"

#include "csrc/reduction.h"

namespace stretto::python {
namespace {

using Counts = std::vector<std::uint64_t>;

constexpr std::uint64_t in_place = UCC_COLL_ARGS_FLAG_IN_PLACE;

// `all` holds a `part` for each rank.
void check_parts(const CallBuilder& builder, const at::Tensor& all, const at::Tensor& part) {
  check_dtypes(all, part);
  TORCH_CHECK_VALUE(all.numel() == part.numel() * builder.size(), "a tensor of ", all.numel(),
                    " elements does not hold ", part.numel(), " for each of ", builder.size(),
                    " ranks");
}

// `list` has a tensor for each rank, and this rank's is as long as `own`.
void check_list(const CallBuilder& builder, at::TensorList list, const at::Tensor& own) {
  TORCH_CHECK_VALUE(std::ssize(list) == builder.size(), "a list of ", list.size(),
                    " tensors was given in a group of ", builder.size(), " ranks");
  for (const at::Tensor& tensor : list) {
    check_dtypes(tensor, own);
  }
  TORCH_CHECK_VALUE(list[builder.rank()].numel() == own.numel(),
                    "this rank's own entry in the list has ", list[builder.rank()].numel(),
                    " elements, and should have ", own.numel());
}

bool are_equally_long(at::TensorList list) {
  return std::all_of(list.begin(), list.end(),
                     [&](const at::Tensor& tensor) { return tensor.numel() == list[0].numel(); });
}

void check_equal_list(const CallBuilder& builder, at::TensorList list, const at::Tensor& own) {
  check_list(builder, list, own);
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

void check_alike(at::TensorList tensors) {
  TORCH_CHECK_VALUE(!tensors.empty(), "the call was given no tensor");
  for (const at::Tensor& tensor : tensors) {
    check_dtypes(tensor, tensors[0]);
    TORCH_CHECK_VALUE(tensor.sizes() == tensors[0].sizes(),
                      "the tensors of one call must have one shape, not ", tensors[0].sizes(),
                      " and ", tensor.sizes());
  }
}

void copy_to_each(CallBuilder& builder, at::TensorList outputs, const at::Tensor& result) {
  for (const at::Tensor& output : outputs) {
    builder.take_output(output);
    builder.copy_at_end(output, result);
  }
}

// No splits stand for equal ones.
Counts bytes_of_splits(const CallBuilder& builder, const at::Tensor& tensor,
                       at::IntArrayRef splits) {
  const std::int64_t rows = tensor.dim() == 0 ? 1 : tensor.size(0);
  if (splits.empty()) {
    TORCH_CHECK_VALUE(rows % builder.size() == 0, rows, " rows cannot be split equally among ",
                      builder.size(), " ranks");
    return Counts(builder.size(), tensor.nbytes() / builder.size());
  }
  TORCH_CHECK_VALUE(std::ssize(splits) == builder.size(), splits.size(),
                    " split sizes were given in a group of ", builder.size(), " ranks");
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

void add_allreduce(CallBuilder& builder, const at::Tensor& tensor, const c10d::ReduceOp& op) {
  const at::Tensor flat = builder.source_and_destination(tensor);
  const Reduction reduction(op, tensor.scalar_type());
  const at::Tensor operands = reduction.operands(flat);
  builder.copy_at_end(tensor, operands);
  builder.calls.push_back({.coll_type = UCC_COLL_TYPE_ALLREDUCE,
                           .dst = {.info = reduction.whole(builder, operands)},
                           .op = reduction.op(),
                           .flags = in_place});
}

void add_allreduce(CallBuilder& builder, at::TensorList tensors, const c10d::ReduceOp& op) {
  if (tensors.size() == 1) {
    return add_allreduce(builder, tensors[0], op);
  }
  check_alike(tensors);
  const Reduction reduction(op, tensors[0].scalar_type());
  const at::Tensor rows = reduction.operands(builder.source(tensors));
  const at::Tensor total = reduction.of_rows(rows.view({std::ssize(tensors), tensors[0].numel()}));
  copy_to_each(builder, tensors, total.view(tensors[0].sizes()));
  builder.calls.push_back({.coll_type = UCC_COLL_TYPE_ALLREDUCE,
                           .dst = {.info = reduction.whole(builder, total)},
                           .op = reduction.op(),
                           .flags = in_place});
}

void add_reduce(CallBuilder& builder, const at::Tensor& tensor, const c10d::ReduceOp& op,
                std::int64_t root) {
  const at::Tensor flat = builder.source_and_destination(tensor);
  const Reduction reduction(op, tensor.scalar_type());
  const at::Tensor operands = reduction.operands(flat);
  const ucc_coll_buffer_info_t buffer = reduction.whole(builder, operands);
  const bool is_root = root == builder.rank();
  if (is_root) {
    builder.copy_at_end(tensor, operands);
  }
  builder.calls.push_back({.coll_type = UCC_COLL_TYPE_REDUCE,
                           .src = {.info = buffer},
                           .dst = {.info = buffer},
                           .op = reduction.op(),
                           .flags = is_root ? in_place : 0,
                           .root = builder.checked_rank(root, "the root")});
}

void add_reduce_scatter(CallBuilder& builder, const at::Tensor& output, const at::Tensor& input,
                        const c10d::ReduceOp& op) {
  const at::Tensor flat = builder.source(input);
  check_parts(builder, input, output);
  const Reduction reduction(op, input.scalar_type());
  const at::Tensor operands = reduction.operands(flat);
  const at::Tensor result = builder.destination(output, operands, reduction.working_type());
  builder.calls.push_back({.coll_type = UCC_COLL_TYPE_REDUCE_SCATTER,
                           .src = {.info = reduction.whole(builder, operands)},
                           .dst = {.info = reduction.whole(builder, result)},
                           .op = reduction.op()});
}

void add_reduce_scatter(CallBuilder& builder, const at::Tensor& output, at::TensorList inputs,
                        const c10d::ReduceOp& op) {
  check_list(builder, inputs, output);
  if (are_equally_long(inputs)) {
    return add_reduce_scatter(builder, output, builder.source(inputs), op);
  }
  const Reduction reduction(op, output.scalar_type());
  const at::Tensor operands = reduction.operands(builder.source(inputs));
  const at::Tensor result = builder.destination(output, {}, reduction.working_type());
  Counts counts;
  for (const at::Tensor& input : inputs) {
    counts.push_back(reduction.count_of(input));
  }
  builder.calls.push_back({.coll_type = UCC_COLL_TYPE_REDUCE_SCATTERV,
                           .src = {.info = reduction.whole(builder, operands)},
                           .dst = {.info_v = builder.blocks(result, counts, reduction.datatype())},
                           .op = reduction.op()});
}

void add_broadcast(CallBuilder& builder, const at::Tensor& tensor, std::int64_t root) {
  const bool is_root = root == builder.rank();
  const at::Tensor flat = is_root ? builder.source_and_result(tensor) : builder.destination(tensor);
  builder.calls.push_back({.coll_type = UCC_COLL_TYPE_BCAST,
                           .src = {.info = builder.whole(flat)},
                           .root = builder.checked_rank(root, "the root")});
}

void add_broadcast(CallBuilder& builder, at::TensorList tensors, std::int64_t root,
                   std::int64_t root_tensor) {
  check_alike(tensors);
  TORCH_CHECK_VALUE(root_tensor >= 0 && root_tensor < std::ssize(tensors), "the root's tensor is ",
                    root_tensor, " in a list of ", tensors.size());
  if (tensors.size() == 1) {
    return add_broadcast(builder, tensors[0], root);
  }
  const at::Tensor flat = builder.source(tensors[root_tensor]).clone();
  copy_to_each(builder, tensors, flat);
  builder.calls.push_back({.coll_type = UCC_COLL_TYPE_BCAST,
                           .src = {.info = builder.whole(flat)},
                           .root = builder.checked_rank(root, "the root")});
}

void add_allgather(CallBuilder& builder, const at::Tensor& output, const at::Tensor& input) {
  const at::Tensor sent = builder.source(input);
  check_parts(builder, output, input);
  // Sharded training gathers around its own part.
  const bool is_own_part =
      output.layout() == c10::kStrided && output.is_contiguous() &&
      sent.const_data_ptr() ==
          static_cast<const char*>(output.const_data_ptr()) + builder.rank() * sent.nbytes();
  const at::Tensor all = builder.destination(output, is_own_part ? at::Tensor() : sent);
  builder.calls.push_back({.coll_type = UCC_COLL_TYPE_ALLGATHER,
                           .src = {.info = builder.whole(sent)},
                           .dst = {.info = builder.whole(all)},
                           .flags = is_own_part && all.is_same(output) ? in_place : 0});
}

void add_allgather(CallBuilder& builder, at::TensorList outputs, const at::Tensor& input) {
  check_list(builder, outputs, input);
  ucc_coll_args_t call{.src = {.info = builder.whole(builder.source(input))}};
  const at::Tensor all = builder.destination(outputs);
  if (are_equally_long(outputs)) {
    call.coll_type = UCC_COLL_TYPE_ALLGATHER;
    call.dst.info = builder.whole(all);
  } else {
    call.coll_type = UCC_COLL_TYPE_ALLGATHERV;
    call.dst.info_v = builder.blocks(all, bytes_of_each(outputs));
  }
  builder.calls.push_back(call);
}

void add_allgather(CallBuilder& builder, c10::ArrayRef<std::vector<at::Tensor>> outputs,
                   at::TensorList inputs) {
  check_alike(inputs);
  TORCH_CHECK_VALUE(outputs.size() == inputs.size(), outputs.size(),
                    " lists of outputs were given for ", inputs.size(), " inputs");
  if (inputs.size() == 1) {
    return add_allgather(builder, outputs[0], inputs[0]);
  }
  const at::Tensor sent = builder.source(inputs);
  const std::int64_t parts = builder.size() * std::ssize(inputs);
  const at::Tensor all = sent.new_empty({parts, inputs[0].numel()});
  for (const std::vector<at::Tensor>& list : outputs) {
    TORCH_CHECK_VALUE(std::ssize(list) == parts, "a list of ", list.size(),
                      " outputs was given for ", parts, " inputs of all ranks");
    for (std::int64_t part = 0; part < parts; ++part) {
      check_alike({inputs[0], list[part]});
      copy_to_each(builder, list[part], all[part].view(inputs[0].sizes()));
    }
  }
  builder.calls.push_back({.coll_type = UCC_COLL_TYPE_ALLGATHER,
                           .src = {.info = builder.whole(sent)},
                           .dst = {.info = builder.whole(all)}});
}

void add_gather(CallBuilder& builder, const at::Tensor& output, const at::Tensor& input,
                std::int64_t root) {
  const at::Tensor sent = builder.source(input);
  ucc_coll_args_t call{.coll_type = UCC_COLL_TYPE_GATHER,
                       .src = {.info = builder.whole(sent)},
                       .root = builder.checked_rank(root, "the root")};
  if (root == builder.rank()) {
    check_parts(builder, output, input);
    call.dst.info = builder.whole(builder.destination(output, sent));
  }
  builder.calls.push_back(call);
}

void add_gather(CallBuilder& builder, at::TensorList outputs, const at::Tensor& input,
                std::int64_t root) {
  ucc_coll_args_t call{.coll_type = UCC_COLL_TYPE_GATHER,
                       .src = {.info = builder.whole(builder.source(input))},
                       .root = builder.checked_rank(root, "the root")};
  if (root == builder.rank()) {
    check_equal_list(builder, outputs, input);
    call.dst.info = builder.whole(builder.destination(outputs));
  }
  builder.calls.push_back(call);
}

void add_scatter(CallBuilder& builder, const at::Tensor& output, at::TensorList inputs,
                 std::int64_t root) {
  ucc_coll_args_t call{.coll_type = UCC_COLL_TYPE_SCATTER,
                       .dst = {.info = builder.whole(builder.destination(output))},
                       .root = builder.checked_rank(root, "the root")};
  if (root == builder.rank()) {
    check_equal_list(builder, inputs, output);
    call.src.info = builder.whole(builder.source(inputs));
  }
  builder.calls.push_back(call);
}

void add_alltoall(CallBuilder& builder, const at::Tensor& output, const at::Tensor& input,
                  at::IntArrayRef output_rows, at::IntArrayRef input_rows) {
  check_dtypes(output, input);
  const at::Tensor sent = builder.source(input);
  const at::Tensor received = builder.destination(output, sent);
  Counts sent_bytes = bytes_of_splits(builder, input, input_rows);
  Counts received_bytes = bytes_of_splits(builder, output, output_rows);
  if (output_rows.empty() && input_rows.empty()) {
    builder.calls.push_back({.coll_type = UCC_COLL_TYPE_ALLTOALL,
                             .src = {.info = builder.whole(sent)},
                             .dst = {.info = builder.whole(received)}});
    return;
  }
  builder.calls.push_back({.coll_type = UCC_COLL_TYPE_ALLTOALLV,
                           .src = {.info_v = builder.blocks(sent, std::move(sent_bytes))},
                           .dst = {.info_v = builder.blocks(received, std::move(received_bytes))}});
}

void add_alltoall(CallBuilder& builder, at::TensorList outputs, at::TensorList inputs) {
  TORCH_CHECK_VALUE(std::ssize(inputs) == builder.size(), "a list of ", inputs.size(),
                    " tensors was given in a group of ", builder.size(), " ranks");
  check_list(builder, outputs, inputs[builder.rank()]);
  check_list(builder, inputs, outputs[builder.rank()]);
  builder.calls.push_back(
      {.coll_type = UCC_COLL_TYPE_ALLTOALLV,
       .src = {.info_v = builder.blocks(builder.source(inputs), bytes_of_each(inputs))},
       .dst = {.info_v = builder.blocks(builder.destination(outputs), bytes_of_each(outputs))}});
}

void add_barrier(CallBuilder& builder) {
  builder.calls.push_back({.coll_type = UCC_COLL_TYPE_BARRIER});
}

}  // namespace stretto::python
