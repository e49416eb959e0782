// Commands for protection domains, keys and device memory.
#include <fcntl.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <unistd.h>

#include "command.h"

namespace nic_model {
namespace {

constexpr std::uint8_t poison = 0xdb;

void allocate_domain(const Command& command) {
  const std::uint32_t handle = command.add(command.fabric.domains, Object{});
  command.respond(ib_uverbs_alloc_pd_resp{.pd_handle = handle},
                  mlx5_ib_alloc_pd_resp{.pdn = handle});
}

void query_domain(const Command& command) {
  command.output(MLX5_IB_ATTR_QUERY_PD_RESP_PDN,
                 command.domain(command.number(MLX5_IB_ATTR_QUERY_PD_HANDLE)));
}

void free_domain(const Command& command) {
  const std::uint32_t handle = command.arguments<ib_uverbs_dealloc_pd>().pd_handle;
  const auto inside = [&](const Object& object) { return object.domain == handle; };
  fail_if_used(command.fabric.keys, inside);
  fail_if_used(command.fabric.queue_pairs, inside);
  fail_if_used(command.fabric.receive_queues, inside);
  fail_if_used(command.fabric.address_handles, inside);
  command.destroy(command.fabric.domains, handle);
}

// Returns the key's number.
std::uint32_t add_direct_key(const Command& command, Key key) {
  const bool written_remotely =
      (key.access & (IB_UVERBS_ACCESS_REMOTE_WRITE | IB_UVERBS_ACCESS_REMOTE_ATOMIC)) != 0;
  fail_unless(key.length != 0 &&
              (!written_remotely || (key.access & IB_UVERBS_ACCESS_LOCAL_WRITE) != 0));
  const auto tag = key.tag = static_cast<std::uint8_t>(command.fabric.random(256));
  return command.add(command.fabric.keys, std::move(key)) << 8 | tag;
}

// Pinning needs the pages to exist, and to be writable if the key is.
void check_pinnable(const Command& command, std::uint64_t address, bool for_writing) {
  std::uint8_t byte = 0;
  fail_unless(command.caller.read(address, &byte, 1) &&
                  (!for_writing || command.caller.write(address, &byte, 1)),
              EFAULT);
}

void register_memory(const Command& command) {
  const auto request = command.arguments<ib_uverbs_reg_mr>();
  for (const std::uint64_t end : {request.start, request.start + request.length - 1}) {
    check_pinnable(command, end, (request.access_flags & IB_UVERBS_ACCESS_LOCAL_WRITE) != 0);
  }
  Key key;
  key.domain = command.domain(request.pd_handle);
  key.access = request.access_flags;
  key.start = request.hca_va;
  key.length = request.length;
  key.owner = command.caller;
  key.address = request.start;
  const std::uint32_t number = add_direct_key(command, std::move(key));
  ++command.fabric.report.nodes[command.context.nic.node].registrations;
  command.respond(ib_uverbs_reg_mr_resp{.mr_handle = number >> 8, .lkey = number, .rkey = number});
}

DmaBuf read_dma_buf(const Command& command) {
  const std::string path = "/proc/" + std::to_string(command.caller.pid) + "/fd/" +
                           std::to_string(command.number(UVERBS_ATTR_REG_DMABUF_MR_FD));
  DmaBuf pages{};
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const bool is_whole = read(file, &pages, sizeof pages) == sizeof pages;
  close(file);
  fail_unless(is_whole);
  return pages;
}

void register_dma_buf(const Command& command) {
  const DmaBuf pages = read_dma_buf(command);
  const std::uint64_t offset = command.number(UVERBS_ATTR_REG_DMABUF_MR_OFFSET);
  Key key;
  key.is_dma_buf = true;
  key.domain = command.domain(command.number(UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE));
  key.access = command.number(UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS);
  key.start = command.number(UVERBS_ATTR_REG_DMABUF_MR_IOVA);
  key.length = command.number(UVERBS_ATTR_REG_DMABUF_MR_LENGTH);
  fail_unless(offset % page_bytes == key.start % page_bytes && offset + key.length <= pages.bytes);
  key.owner = command.caller;
  key.address = pages.address + offset;
  const std::uint32_t number = add_direct_key(command, std::move(key));
  Counts& counts = command.fabric.report.nodes[command.context.nic.node];
  ++counts.registrations;
  ++counts.dma_bufs;
  command.output_handle(UVERBS_ATTR_REG_DMABUF_MR_HANDLE, number >> 8);
  command.output(UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, number);
  command.output(UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, number);
}

void deregister_memory(const Command& command) {
  command.destroy(command.fabric.keys, command.arguments<ib_uverbs_dereg_mr>().mr_handle);
}

void allocate_device_memory(const Command& command) {
  constexpr std::uint64_t granule = 64;
  const std::uint64_t bytes =
      (command.number(UVERBS_ATTR_ALLOC_DM_LENGTH) + granule - 1) / granule * granule;
  command.fabric.reap();
  std::uint64_t used = 0;
  unsigned window = 0;
  for (const auto& [handle, other] : command.fabric.device_memories) {
    used += other.context->nic == command.context.nic ? other.bytes.size() : 0;
    window = other.context == &command.context ? other.window + 1 : window;
  }
  fail_unless(bytes != 0);
  fail_unless(used + bytes <= command.features().device_memory_bytes && window < 256, ENOMEM);

  // libmlx5 spreads the page index around the command's number to form the offset that it maps.
  const std::uint64_t first_page = std::uint64_t{window} << 16 | MLX5_IB_MMAP_DEVICE_MEM << 8;
  const std::span memory(command.context.mapping + first_page * page_bytes, bytes);
  std::ranges::fill(memory, poison);
  command.output_handle(UVERBS_ATTR_ALLOC_DM_HANDLE, command.add(command.fabric.device_memories,
                                                                 DeviceMemory{{}, window, memory}));
  command.output(MLX5_IB_ATTR_ALLOC_DM_RESP_START_OFFSET, std::uint64_t{0});
  command.output(MLX5_IB_ATTR_ALLOC_DM_RESP_PAGE_INDEX, static_cast<std::uint16_t>(window << 8));
}

void free_device_memory(const Command& command) {
  const std::uint64_t handle = command.number(UVERBS_ATTR_FREE_DM_HANDLE);
  fail_if_used(command.fabric.keys, [&](const Key& key) { return key.device_memory == handle; });
  command.destroy(command.fabric.device_memories, handle);
}

void register_device_memory(const Command& command) {
  Key key;
  key.kind = Key::Kind::device;
  key.domain = command.domain(command.number(UVERBS_ATTR_REG_DM_MR_PD_HANDLE));
  key.access = command.number(UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS);
  key.length = command.number(UVERBS_ATTR_REG_DM_MR_LENGTH);
  key.device_memory = command.number(UVERBS_ATTR_REG_DM_MR_DM_HANDLE);
  const std::span memory = command.find(command.fabric.device_memories, key.device_memory).bytes;
  const std::uint64_t offset = command.number(UVERBS_ATTR_REG_DM_MR_OFFSET);
  fail_unless((key.access & IB_UVERBS_ACCESS_ZERO_BASED) != 0 &&
              offset + key.length <= memory.size());
  key.owner = Process{getpid()};
  key.address = reinterpret_cast<std::uintptr_t>(memory.data() + offset);
  const std::uint32_t number = add_direct_key(command, std::move(key));
  command.output_handle(UVERBS_ATTR_REG_DM_MR_HANDLE, number >> 8);
  command.output(UVERBS_ATTR_REG_DM_MR_RESP_LKEY, number);
  command.output(UVERBS_ATTR_REG_DM_MR_RESP_RKEY, number);
}

// The only firmware object that is modelled.
void create_indirect_key(const Command& command) {
  constexpr std::size_t context = 16;
  const Data request = command.input(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN);
  fail_unless(big_endian(request, 0, 2) == 0x200, EOPNOTSUPP);
  Key key;
  key.kind = Key::Kind::indirect;
  key.free = true;
  key.tag = request.at(context + 7);
  key.domain = command.domain(big_endian(request, context + 13, 3));
  key.max_segments = big_endian(request, context + 52, 4);
  fail_unless(key.max_segments <= 1U << log_most_key_entries);
  const std::uint32_t handle = command.add(command.fabric.keys, std::move(key));
  Data reply(16);
  set_big_endian(reply, 9, 3, handle);
  command.output_handle(MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE, handle);
  command.output_bytes(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT, reply);
}

void destroy_indirect_key(const Command& command) {
  command.destroy(command.fabric.keys, command.number(MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE));
}

constexpr Handler memory_table[] = {
    {IB_USER_VERBS_CMD_ALLOC_PD, allocate_domain},
    {IB_USER_VERBS_CMD_DEALLOC_PD, free_domain, true},
    {IB_USER_VERBS_CMD_REG_MR, register_memory},
    {IB_USER_VERBS_CMD_DEREG_MR, deregister_memory, true},
    {Command::ioctl_code(UVERBS_OBJECT_PD, MLX5_IB_METHOD_PD_QUERY), query_domain},
    {Command::ioctl_code(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC), allocate_device_memory},
    {Command::ioctl_code(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_FREE), free_device_memory, true},
    {Command::ioctl_code(UVERBS_OBJECT_MR, UVERBS_METHOD_DM_MR_REG), register_device_memory},
    {Command::ioctl_code(UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR), register_dma_buf},
    {Command::ioctl_code(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_CREATE),
     create_indirect_key},
    {Command::ioctl_code(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_DESTROY),
     destroy_indirect_key, true},
};

}  // namespace

std::span<const Handler> memory_handlers() { return memory_table; }

}  // namespace nic_model
