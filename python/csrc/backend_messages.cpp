// The backend's sends and receives, and the barrier that is made of them.
#include <limits>

#include "csrc/backend.h"
#include "csrc/progress_thread.h"
#include "csrc/send_recv.h"

namespace stretto::python {
namespace {

// No tag of a program's, which are ints.
constexpr std::int64_t barrier_tag = std::numeric_limits<std::int64_t>::max();

bool is_on_host(const Backend::Tensors& tensors) { return tensors.empty() || tensors[0].is_cpu(); }

}  // namespace

Backend::WorkPointer Backend::send(Tensors& tensors, int receiver, int tag) {
  const ucc_coll_args_t match_args =
      is_on_host(tensors) ? header_args(rank_, receiver) : message_args(rank_, receiver);
  return submit(
      {c10d::OpType::SEND, true, c10d::kUnsetTimeout}, {"send", tensors, {}, receiver},
      [&](CallBuilder& builder) { add_send(builder, only(tensors), receiver, tag); }, &match_args);
}

Backend::WorkPointer Backend::recv(Tensors& tensors, int sender, int tag) {
  const ucc_coll_args_t match_args =
      is_on_host(tensors) ? payload_args(sender, rank_, tag) : message_args(sender, rank_);
  return submit(
      {c10d::OpType::RECV, true, c10d::kUnsetTimeout}, {"recv", {}, tensors, sender},
      [&](CallBuilder& builder) { add_receive(builder, only(tensors), sender, tag); }, &match_args);
}

Backend::WorkPointer Backend::recvAnysource(Tensors& tensors, int tag) {
  const ucc_coll_args_t from_nobody = header_args(rank_, rank_);
  return submit(
      {c10d::OpType::RECVANYSOURCE, true, c10d::kUnsetTimeout}, {"recvAnySource", {}, tensors, -1},
      [&](CallBuilder& builder) { add_receive(builder, only(tensors), std::nullopt, tag); },
      &from_nobody);
}

// All ranks report to rank 0, which alone keeps the deadline, and so can name those that are late.
void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool names_all) {
  const std::chrono::milliseconds timeout =
      options.timeout == c10d::kUnsetTimeout ? options_->timeout : options.timeout;
  const at::Tensor nothing = at::empty({0});
  const auto start = [&](c10d::OpType type, int peer) {
    CallBuilder builder(rank_, size_);
    type == c10d::OpType::SEND ? add_send(builder, nothing, peer, barrier_tag)
                               : add_receive(builder, nothing, peer, barrier_tag);
    return launcher_.launch(team(), builder, {type, true, timeout + options_->timeout});
  };
  if (rank_ != 0) {
    start(c10d::OpType::SEND, 0)->wait();
    start(c10d::OpType::RECV, 0)->wait();
    return;
  }

  std::map<int, WorkPointer> absent;
  for (int peer = 1; peer < size_; ++peer) {
    absent.emplace(peer, start(c10d::OpType::RECV, peer));
  }
  const Clock::time_point deadline = Clock::now() + timeout;
  ProgressThread::instance().wait_until([&] {
    while (!absent.empty() && absent.begin()->second->isCompleted()) {
      absent.extract(absent.begin()).mapped()->wait();
    }
    return absent.empty() || Clock::now() > deadline;
  });
  std::vector<int> late;
  for (const auto& [peer, report] : absent) {
    if (!report->isCompleted() && (names_all || late.empty())) {
      late.push_back(peer);
    }
  }
  if (!late.empty()) {
    // Programs look for these words, which torch's manual gives.
    const std::string cause =
        c10::str(names_all ? "Ranks " : "Rank ", c10::Join(", ", late),
                 " failed to pass monitoredBarrier in ", timeout.count(), " ms");
    team()->time_out(cause);
    team()->throw_failure(cause.c_str());
  }
  for (int peer = 1; peer < size_; ++peer) {
    start(c10d::OpType::SEND, peer)->wait();
  }
}

}  // namespace stretto::python
