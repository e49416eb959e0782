#include "csrc/send_recv.h"

#include <algorithm>
#include <limits>
#include <tuple>

namespace stretto::python {
namespace {

// Between nodes a stream takes a batch's messages one by one, so all ranks must go through them in
// one order. This one moves a ring in two or three steps.
auto order_key_of(const ucc_coll_args_t& message, std::int64_t ranks) {
  const std::uint64_t distance = (message.active_set.stride + ranks) % ranks;
  return std::tuple(distance, message.root / distance % 2, message.root);
}

void add_message(CallBuilder& builder, const at::Tensor& flat, int sender, int receiver, int tag) {
  constexpr int largest_tag = std::numeric_limits<ucc_coll_id_t>::max();
  TORCH_CHECK_VALUE(tag >= 0 && tag <= largest_tag, "a tag is from 0 to ", largest_tag, ", not ",
                    tag);
  builder.checked_rank(sender, "the sender");
  builder.checked_rank(receiver, "the receiver");
  ucc_coll_args_t message = message_args(sender, receiver, tag, flat.is_cpu());
  message.src.info = builder.whole(flat);
  // A broadcast without data ends at once, and gloo's receive waits for its sender.
  if (flat.is_cpu() && flat.numel() == 0) {
    message.coll_type = UCC_COLL_TYPE_FANOUT;
  }
  const auto comes_later = [&](const ucc_coll_args_t& call) {
    return (call.mask & UCC_COLL_ARGS_FIELD_ACTIVE_SET) != 0 &&
           order_key_of(call, builder.size()) > order_key_of(message, builder.size());
  };
  builder.calls.insert(std::find_if(builder.calls.begin(), builder.calls.end(), comes_later),
                       message);
}

}  // namespace

// A message is a broadcast to one. With the sender first, each direction has its own sequence.
ucc_coll_args_t message_args(int sender, int receiver, int tag, bool is_on_host) {
  const auto root = static_cast<std::uint64_t>(sender);
  ucc_coll_args_t message{.mask = UCC_COLL_ARGS_FIELD_ACTIVE_SET,
                          .coll_type = UCC_COLL_TYPE_BCAST,
                          .root = root,
                          .tag = static_cast<ucc_coll_id_t>(tag),
                          .active_set = {root, std::int64_t{receiver} - sender, 2}};
  // A GPU matches messages in order, and like NCCL ignores their tags.
  if (is_on_host) {
    message.mask |= UCC_COLL_ARGS_FIELD_TAG;
  }
  return message;
}

void add_send(CallBuilder& builder, const at::Tensor& tensor, int receiver, int tag) {
  const at::Tensor sent = builder.source(tensor);
  builder.kind = CallBuilder::Kind::send;
  if (receiver == builder.rank()) {
    builder.own_sends.push_back(sent.clone());  // It is read last, after the batch has written.
  } else {
    add_message(builder, sent, builder.rank(), receiver, tag);
  }
}

void add_receive(CallBuilder& builder, const at::Tensor& tensor, int sender, int tag) {
  if (builder.kind == CallBuilder::Kind::collective) {
    builder.kind = CallBuilder::Kind::receive;
  }
  if (sender == builder.rank()) {
    builder.take_output(tensor);
    builder.own_receives.push_back(tensor);
  } else {
    add_message(builder, builder.destination(tensor), sender, builder.rank(), tag);
  }
}

void pair_own_messages(CallBuilder& builder) {
  TORCH_CHECK_VALUE(builder.own_sends.size() == builder.own_receives.size(),
                    "a rank's message to itself must be sent and received in one batch");
  for (std::size_t index = 0; index < builder.own_sends.size(); ++index) {
    const at::Tensor& sent = builder.own_sends[index];
    const at::Tensor& received = builder.own_receives[index];
    check_dtypes(sent, received);
    TORCH_CHECK_VALUE(sent.numel() == received.numel(), "this rank sends itself ", sent.numel(),
                      " elements, and expects ", received.numel());
    builder.copy_at_end(received, sent.view(received.sizes()));
  }
}

}  // namespace stretto::python
