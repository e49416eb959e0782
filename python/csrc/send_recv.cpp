#include "csrc/send_recv.h"

#include <ATen/EmptyTensor.h>

#include <algorithm>
#include <tuple>

#include "csrc/mailbox.h"

namespace stretto::python {
namespace {

// Between nodes a stream takes a batch's messages one by one, so all ranks must go through them in
// one order. This one moves a ring in two or three steps.
auto order_key_of(const ucc_coll_args_t& message, std::int64_t ranks) {
  const std::uint64_t distance = (message.active_set.stride + ranks) % ranks;
  return std::tuple(distance, message.root / distance % 2, message.root);
}

void add_gpu_message(CallBuilder& builder, const at::Tensor& flat, int sender, int receiver) {
  ucc_coll_args_t message = message_args(sender, receiver);
  message.src.info = builder.whole(flat);
  const auto comes_later = [&](const ucc_coll_args_t& call) {
    return (call.mask & UCC_COLL_ARGS_FIELD_ACTIVE_SET) != 0 &&
           order_key_of(call, builder.size()) > order_key_of(message, builder.size());
  };
  builder.calls.insert(std::find_if(builder.calls.begin(), builder.calls.end(), comes_later),
                       message);
}

void add_host_send(CallBuilder& builder, const at::Tensor& flat, int receiver, std::int64_t tag) {
  const at::Tensor header = at::detail::empty_cpu({sizeof(MessageHeader)}, at::kByte);
  new (header.data_ptr()) MessageHeader{tag, flat.nbytes()};
  builder.calls.emplace_back(header_args(builder.rank(), receiver)).src.info =
      builder.whole(header);
  if (flat.numel() != 0) {
    builder.calls.emplace_back(payload_args(builder.rank(), receiver, tag)).src.info =
        builder.whole(flat);
  }
}

// The message may be shorter than the tensor, whose other elements must then stay.
void add_host_receive(CallBuilder& builder, const at::Tensor& tensor, std::optional<int> sender,
                      std::int64_t tag) {
  const at::Tensor flat = builder.source_and_destination(tensor);
  builder.copy_at_end(tensor, flat);
  builder.held.push_back(flat);
  builder.receives.push_back({sender, tag, flat});
}

}  // namespace

void add_send(CallBuilder& builder, const at::Tensor& tensor, int receiver, std::int64_t tag) {
  builder.checked_rank(receiver, "the receiver");
  const at::Tensor sent = builder.source(tensor);
  builder.kind = CallBuilder::Kind::send;
  if (receiver == builder.rank()) {
    builder.own_sends.push_back(sent.clone());  // It is read last, after the batch has written.
  } else if (sent.is_cpu()) {
    add_host_send(builder, sent, receiver, tag);
  } else {
    add_gpu_message(builder, sent, builder.rank(), receiver);
  }
}

void add_receive(CallBuilder& builder, const at::Tensor& tensor, std::optional<int> sender,
                 std::int64_t tag) {
  TORCH_CHECK_NOT_IMPLEMENTED(sender || !tensor.is_cuda(),
                              "only a CPU tensor can be received from any rank: name the sender");
  if (sender) {
    builder.checked_rank(*sender, "the sender");
  }
  if (builder.kind == CallBuilder::Kind::collective) {
    builder.kind = CallBuilder::Kind::receive;
  }
  if (sender == builder.rank()) {
    builder.take_output(tensor);
    builder.own_receives.push_back(tensor);
  } else if (sender && tensor.is_cuda()) {
    add_gpu_message(builder, builder.destination(tensor), *sender, builder.rank());
  } else {
    add_host_receive(builder, tensor, sender, tag);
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
