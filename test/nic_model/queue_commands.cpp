// Commands for completion queues, queue pairs and what addresses them.
#include <infiniband/verbs.h>
#include <rdma/mlx5-abi.h>

#include <bit>

#include "qp_states.h"

namespace nic_model {
namespace {

using Kind = QueuePair::Kind;

// The plain and the extended form of a command name their common fields alike.
template <class Request>
void create_completion_queue(const Command& command) {
  const auto driver = command.driver_arguments<Request, mlx5_ib_create_cq>();
  const std::uint32_t size = std::bit_ceil(command.arguments<Request>().cqe + 1);
  fail_unless(driver.cqe_size == 64 && driver.cqe_comp_en == 0, EOPNOTSUPP);
  const std::uint32_t handle =
      command.add(command.fabric.completion_queues,
                  CompletionQueue{{}, {command.caller, driver.buf_addr, driver.db_addr, size}});
  command.respond(ib_uverbs_create_cq_resp{.cq_handle = handle, .cqe = size - 1},
                  mlx5_ib_create_cq_resp{.cqn = handle});
}

void destroy_completion_queue(const Command& command) {
  const std::uint32_t handle = command.arguments<ib_uverbs_destroy_cq>().cq_handle;
  fail_if_used(command.fabric.queue_pairs,
               [&](const QueuePair& qp) { return qp.completions == handle; });
  command.destroy(command.fabric.completion_queues, handle);
  command.respond(ib_uverbs_destroy_cq_resp{});
}

void create_receive_queue(const Command& command) {
  const auto request = command.arguments<ib_uverbs_create_srq>();
  const std::uint32_t handle = command.add(command.fabric.receive_queues,
                                           Object{.domain = command.domain(request.pd_handle)});
  command.respond(ib_uverbs_create_srq_resp{.srq_handle = handle,
                                            .max_wr = request.max_wr,
                                            .max_sge = request.max_sge,
                                            .srqn = handle},
                  mlx5_ib_create_srq_resp{.srqn = handle});
}

void destroy_receive_queue(const Command& command) {
  const std::uint32_t handle = command.arguments<ib_uverbs_destroy_srq>().srq_handle;
  fail_if_used(command.fabric.queue_pairs,
               [&](const QueuePair& qp) { return qp.receive_queue == handle; });
  command.destroy(command.fabric.receive_queues, handle);
  command.respond(ib_uverbs_destroy_srq_resp{});
}

template <class Request>
void create_queue_pair(const Command& command) {
  const auto request = command.arguments<Request>();
  const auto driver = command.driver_arguments<Request, mlx5_ib_create_qp>();
  QueuePair qp;
  qp.number = command.fabric.next_handle;
  qp.domain = command.domain(request.pd_handle);
  qp.kind = (driver.flags & MLX5_QP_FLAG_TYPE_DCT) != 0   ? Kind::dc_target
            : (driver.flags & MLX5_QP_FLAG_TYPE_DCI) != 0 ? Kind::dc_initiator
                                                          : Kind::rc;
  fail_unless(request.qp_type == (qp.kind == Kind::rc ? IBV_QPT_RC : IBV_QPT_DRIVER), EOPNOTSUPP);
  if (qp.kind == Kind::dc_target) {
    command.find(command.fabric.receive_queues, request.srq_handle);
    qp.receive_queue = request.srq_handle;
    qp.completions = request.recv_cq_handle;
    qp.access_key = driver.access_key;
  } else {
    qp.scatters = (driver.flags & MLX5_QP_FLAG_SCATTER_CQE) != 0;
    const std::uint64_t receive_bytes = std::uint64_t{driver.rq_wqe_count} << driver.rq_wqe_shift;
    qp.ring = {command.caller, driver.buf_addr + receive_bytes, driver.db_addr + 4,
               driver.sq_wqe_count};
    qp.completions = request.send_cq_handle;
    qp.user_index = driver.uidx;
  }
  command.find(command.fabric.completion_queues, qp.completions);
  const std::uint32_t handle = command.add(command.fabric.queue_pairs, std::move(qp));
  command.respond(ib_uverbs_create_qp_resp{.qp_handle = handle,
                                           .qpn = handle,
                                           .max_send_wr = request.max_send_wr,
                                           .max_recv_wr = request.max_recv_wr,
                                           .max_send_sge = request.max_send_sge,
                                           .max_recv_sge = request.max_recv_sge,
                                           .max_inline_data = request.max_inline_data},
                  mlx5_ib_create_qp_resp{});
}

void destroy_queue_pair(const Command& command) {
  const std::uint32_t handle = command.arguments<ib_uverbs_destroy_qp>().qp_handle;
  command.fabric.report.stalled_wqes +=
      std::ranges::count_if(command.find(command.fabric.queue_pairs, handle).works,
                            [](const Work& work) { return work.phase != Work::Phase::finished; });
  command.destroy(command.fabric.queue_pairs, handle);
  command.respond(ib_uverbs_destroy_qp_resp{});
}

// Only RoCE asks the kernel, which resolves the peer's MAC address.
void create_address_handle(const Command& command) {
  const auto request = command.arguments<ib_uverbs_create_ah>();
  const ib_uverbs_ah_attr& to = request.attr;
  const std::optional nic = command.fabric.nic_at(
      path_to(command, to.dlid, to.grh.dgid, to.is_global != 0, to.grh.sgid_index),
      command.context.nic);
  fail_unless(nic.has_value(), ETIMEDOUT);
  mlx5_ib_create_ah_resp resolved{.response_length = sizeof resolved};
  set_big_endian(resolved.dmac, 0, 6, Fabric::mac_of(*nic));
  const std::uint32_t handle = command.add(command.fabric.address_handles,
                                           Object{.domain = command.domain(request.pd_handle)});
  command.respond(ib_uverbs_create_ah_resp{.ah_handle = handle}, resolved);
}

void destroy_address_handle(const Command& command) {
  command.destroy(command.fabric.address_handles,
                  command.arguments<ib_uverbs_destroy_ah>().ah_handle);
}

constexpr unsigned extended = IB_USER_VERBS_CMD_FLAG_EXTENDED;
constexpr Handler queue_table[] = {
    {IB_USER_VERBS_CMD_CREATE_CQ, create_completion_queue<ib_uverbs_create_cq>},
    {IB_USER_VERBS_CMD_CREATE_CQ | extended, create_completion_queue<ib_uverbs_ex_create_cq>},
    {IB_USER_VERBS_CMD_DESTROY_CQ, destroy_completion_queue, true},
    {IB_USER_VERBS_CMD_CREATE_SRQ, create_receive_queue},
    {IB_USER_VERBS_CMD_DESTROY_SRQ, destroy_receive_queue, true},
    {IB_USER_VERBS_CMD_CREATE_QP, create_queue_pair<ib_uverbs_create_qp>},
    {IB_USER_VERBS_CMD_CREATE_QP | extended, create_queue_pair<ib_uverbs_ex_create_qp>},
    {IB_USER_VERBS_CMD_MODIFY_QP, modify_queue_pair},
    {IB_USER_VERBS_CMD_MODIFY_QP | extended, modify_queue_pair},
    {IB_USER_VERBS_CMD_DESTROY_QP, destroy_queue_pair, true},
    {IB_USER_VERBS_CMD_CREATE_AH, create_address_handle},
    {IB_USER_VERBS_CMD_DESTROY_AH, destroy_address_handle, true},
};

}  // namespace

std::span<const Handler> queue_handlers() { return queue_table; }

}  // namespace nic_model
