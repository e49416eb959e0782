// Commands that open a device and ask what it can do.
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>

#include "command.h"

namespace nic_model {
namespace {

mlx5_ib_alloc_ucontext_resp describe_context() {
  return {.qp_tab_size = 1 << 18,
          .bf_reg_size = 512,
          .cache_line_size = 64,
          .max_sq_desc_sz = 1024,
          .max_rq_desc_sz = 512,
          .max_send_wqebb = 1 << 15,
          .max_recv_wr = 1 << 15,
          .max_srq_recv_wr = 1 << 15,
          .num_ports = 1,
          .response_length = sizeof(mlx5_ib_alloc_ucontext_resp),
          .cqe_version = 1,
          .cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
          .log_uar_size = 12,
          .num_uars_per_page = 1};
}

void get_context(const Command& command) {
  command.respond(ib_uverbs_get_context_resp{.async_fd = ~0U, .num_comp_vectors = 1},
                  describe_context());
}

void query_context(const Command& command) {
  ++command.fabric.report.imports;
  command.output(UVERBS_ATTR_QUERY_CONTEXT_NUM_COMP_VECTORS, std::uint32_t{1});
  command.output(MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX, describe_context());
}

void query_device(const Command& command) {
  const ib_uverbs_ex_query_device_resp device{
      .base = {.max_mr_size = ~0ULL,
               .vendor_id = 0x02c9,
               .vendor_part_id = 4129,
               .max_qp = 1 << 17,
               .max_qp_wr = 1 << 15,
               .max_sge = 30,
               .max_cqe = (1 << 22) - 1,
               .max_qp_rd_atom = most_atomics,
               .max_qp_init_rd_atom = most_atomics,
               .atomic_cap = command.features().atomics ? 1U : 0U,
               .max_srq_wr = (1 << 15) - 1,
               .max_srq_sge = 31,
               .max_pkeys = 1,
               .phys_port_cnt = 1},
      .response_length = static_cast<__u32>(std::min(sizeof device, command.core_response_bytes())),
      .max_dm_size = command.features().device_memory_bytes};
  if (command.extended()) {
    command.respond(device, mlx5_ib_query_device_resp{});
  } else {
    command.respond(device.base);
  }
}

void query_port(const Command& command) {
  constexpr __u8 down = 1;
  constexpr __u8 active = 4;
  constexpr __u8 mtu_1024 = 3;
  constexpr __u8 mtu_4096 = 5;
  fail_unless(command.arguments<ib_uverbs_query_port>().port_num == 1);
  const bool roce = command.features().roce;
  command.respond(
      ib_uverbs_query_port_resp{.max_msg_sz = 1 << 30,
                                .gid_tbl_len = gid_table_size,
                                .pkey_tbl_len = 1,
                                .lid = roce ? __u16{0} : Fabric::lid_of(command.context.nic),
                                .state = command.features().port_active ? active : down,
                                .max_mtu = mtu_4096,
                                .active_mtu = roce ? mtu_1024 : mtu_4096,
                                .link_layer = roce ? __u8{2} : __u8{1},
                                .flags = roce ? __u8{IB_UVERBS_QPF_GRH_REQUIRED} : __u8{0}});
}

void query_gid(const Command& command) {
  const auto index = static_cast<__u32>(command.number(UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX));
  fail_unless(index < gid_table_size);
  auto gid = Fabric::gid_of(command.context.nic);
  if (index < routable_gid_index - 1) {
    gid = {0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, gid.back()};
  }
  ib_uverbs_gid_entry entry{.gid_index = index, .port_num = 1};
  if (command.features().roce) {
    entry.gid_type = index % 2 == 0 ? IB_UVERBS_GID_TYPE_ROCE_V1 : IB_UVERBS_GID_TYPE_ROCE_V2;
  }
  std::memcpy(entry.gid, gid.data(), gid.size());
  command.output(UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, entry);
}

void query_capabilities(const Command& command) {
  const Data request = command.input(MLX5_IB_ATTR_DEVX_OTHER_CMD_IN);
  fail_unless(big_endian(request, 0, 2) == 0x100, EOPNOTSUPP);
  Data reply(16 + page_bytes);
  const std::span general = std::span(reply).subspan(16);
  if (big_endian(request, 6, 2) <= 1) {
    if (command.features().transpose) {
      general[5] = max_transposed_element;
      general[8] = general[9] = max_transposed_side;
      set_big_endian(general, 10, 2, transpose_unit_bytes);
    }
    general[0x20] = key_nesting_limit;
    general[0x23] = log_most_key_entries;
    general[0xd1] = command.features().wait_on_data ? 0x10 : 0;
  }
  command.output_bytes(MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT, reply);
}

void allocate_doorbell_page(const Command& command) {
  unsigned page = 0;
  for (const auto& [handle, other] : command.fabric.doorbell_pages) {
    page = other.context == &command.context ? other.page + 1 : page;
  }
  command.output_handle(MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE,
                        command.add(command.fabric.doorbell_pages, DoorbellPage{{}, page}));
  command.output(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, std::uint64_t{page * page_bytes});
  command.output(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, std::uint32_t{page_bytes});
  command.output(MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, std::uint32_t{page});
}

void free_doorbell_page(const Command& command) {
  command.destroy(command.fabric.doorbell_pages,
                  command.number(MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE));
}

// The shim makes the descriptor, once the command has had its chance to fail.
void allocate_event_file(const Command& /*command*/) {}

constexpr Handler device_table[] = {
    {IB_USER_VERBS_CMD_GET_CONTEXT, get_context},
    {IB_USER_VERBS_CMD_QUERY_DEVICE, query_device},
    {IB_USER_VERBS_CMD_QUERY_DEVICE | IB_USER_VERBS_CMD_FLAG_EXTENDED, query_device},
    {IB_USER_VERBS_CMD_QUERY_PORT, query_port},
    {Command::ioctl_code(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_CONTEXT), query_context},
    {Command::ioctl_code(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_ENTRY), query_gid},
    {Command::ioctl_code(UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC),
     allocate_event_file},
    {Command::ioctl_code(MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER), query_capabilities},
    {Command::ioctl_code(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC), allocate_doorbell_page},
    {Command::ioctl_code(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY), free_doorbell_page,
     true},
};

}  // namespace

std::span<const Handler> device_handlers() { return device_table; }

}  // namespace nic_model
