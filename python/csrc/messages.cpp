#include "csrc/messages.h"

#include <algorithm>
#include <limits>
#include <tuple>

namespace stretto::python {
namespace {

// Between nodes a stream takes a batch's messages one by one, so all ranks must go through them in
// one order. This one moves a ring in two or three steps.
auto turn_of(const ucc_coll_args_t& message, std::int64_t ranks) {
  const std::uint64_t distance = (message.active_set.stride + ranks) % ranks;
  return std::tuple(distance, message.root / distance % 2, message.root);
}

void add_message(Job& job, const at::Tensor& flat, int sender, int receiver, int tag) {
  constexpr int largest_tag = std::numeric_limits<ucc_coll_id_t>::max();
  TORCH_CHECK_VALUE(tag >= 0 && tag <= largest_tag, "a tag is from 0 to ", largest_tag, ", not ",
                    tag);
  job.checked_rank(sender, "the sender");
  job.checked_rank(receiver, "the receiver");
  ucc_coll_args_t message = label_of_message(sender, receiver, tag, flat.is_cpu());
  message.src.info = job.whole(flat);
  // A broadcast without data ends at once, and gloo's receive waits for its sender.
  if (flat.is_cpu() && flat.numel() == 0) {
    message.coll_type = UCC_COLL_TYPE_FANOUT;
  }
  const auto comes_later = [&](const ucc_coll_args_t& call) {
    return (call.mask & UCC_COLL_ARGS_FIELD_ACTIVE_SET) != 0 &&
           turn_of(call, job.size()) > turn_of(message, job.size());
  };
  job.calls.insert(std::find_if(job.calls.begin(), job.calls.end(), comes_later), message);
}

}  // namespace

// A message is a broadcast to one. With the sender first, each direction has its own sequence.
ucc_coll_args_t label_of_message(int sender, int receiver, int tag, bool is_on_host) {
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

void add_send(Job& job, const at::Tensor& tensor, int receiver, int tag) {
  const at::Tensor sent = job.source(tensor);
  job.kind = Job::Kind::send;
  if (receiver == job.rank()) {
    job.own_sends.push_back(sent.clone());  // It is read last, after the batch has written.
  } else {
    add_message(job, sent, job.rank(), receiver, tag);
  }
}

void add_receive(Job& job, const at::Tensor& tensor, int sender, int tag) {
  if (job.kind == Job::Kind::collective) {
    job.kind = Job::Kind::receive;
  }
  if (sender == job.rank()) {
    job.take_output(tensor);
    job.own_receives.push_back(tensor);
  } else {
    add_message(job, job.destination(tensor), sender, job.rank(), tag);
  }
}

void pair_own_messages(Job& job) {
  TORCH_CHECK_VALUE(job.own_sends.size() == job.own_receives.size(),
                    "a rank's message to itself must be sent and received in one batch");
  for (std::size_t index = 0; index < job.own_sends.size(); ++index) {
    const at::Tensor& sent = job.own_sends[index];
    const at::Tensor& received = job.own_receives[index];
    check_dtypes(sent, received);
    TORCH_CHECK_VALUE(sent.numel() == received.numel(), "this rank sends itself ", sent.numel(),
                      " elements, and expects ", received.numel());
    job.copy_at_end(received, sent.view(received.sizes()));
  }
}

}  // namespace stretto::python
