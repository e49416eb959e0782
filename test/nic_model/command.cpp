#include "command.h"

#include <rdma/ib_user_verbs.h>

namespace nic_model {
namespace {

Context& context_of(Fabric& fabric, const Request& request) {
  const auto found = fabric.contexts.find(request.inode);
  fail_unless(found != fabric.contexts.end(), EBADF);
  return found->second;
}

}  // namespace

Command::Command(Fabric& fabric, Process caller, const Request& request)
    : fabric(fabric),
      context(context_of(fabric, request)),
      caller(caller),
      address_(request.address),
      bytes_(request.bytes) {
  fail_unless(caller.read(address_, bytes_.data(), bytes_.size()), EFAULT);
  if (request.kind == Request::Kind::ioctl) {
    const auto header = struct_from<ib_uverbs_ioctl_hdr>(bytes_);
    code_ = ioctl_code(header.object_id, header.method_id);
    return;
  }
  const auto header = struct_from<ib_uverbs_cmd_hdr>(bytes_);
  const auto extension = struct_from<ib_uverbs_ex_cmd_hdr>(bytes_, sizeof header);
  code_ = header.command;
  extended_ = (header.command & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0;
  response_ = extension.response;  // The plain form has it in the same place.
  body_ = sizeof header + (extended_ ? sizeof extension : 0);
  core_in_ = header.in_words * 8UL;
  core_out_ = header.out_words * 8UL;
  response_bytes_ =
      extended_ ? core_out_ + extension.provider_out_words * 8UL : header.out_words * 4UL;
}

void Command::write_response(std::size_t offset, const void* data, std::size_t bytes) const {
  if (offset < response_bytes_) {
    fail_unless(caller.write(response_ + offset, data, std::min(bytes, response_bytes_ - offset)),
                EFAULT);
  }
}

std::size_t Command::offset_of(unsigned id) const {
  for (std::size_t offset = sizeof(ib_uverbs_ioctl_hdr); offset < bytes_.size();
       offset += sizeof(ib_uverbs_attr)) {
    if (struct_from<ib_uverbs_attr>(bytes_, offset).attr_id == id) {
      return offset;
    }
  }
  throw CommandError{EINVAL};
}

std::uint64_t Command::number(unsigned id) const {
  const auto attribute = struct_from<ib_uverbs_attr>(bytes_, offset_of(id));
  const bool narrow = attribute.len != 0 && attribute.len < 8;
  return narrow ? attribute.data & ((std::uint64_t{1} << 8 * attribute.len) - 1) : attribute.data;
}

Data Command::input(unsigned id) const {
  const auto attribute = struct_from<ib_uverbs_attr>(bytes_, offset_of(id));
  Data bytes(attribute.len);
  fail_unless(caller.read(attribute.data, bytes.data(), bytes.size()), EFAULT);
  return bytes;
}

void Command::output_bytes(unsigned id, DataView bytes) const {
  auto attribute = struct_from<ib_uverbs_attr>(bytes_, offset_of(id));
  Data padded(bytes.begin(), bytes.end());
  padded.resize(attribute.len);
  attribute.flags |= UVERBS_ATTR_F_VALID_OUTPUT;
  fail_unless(caller.write(attribute.data, padded.data(), padded.size()) &&
                  caller.write(address_ + offset_of(id), &attribute, sizeof attribute),
              EFAULT);
}

void Command::output_handle(unsigned id, std::uint32_t handle) const {
  const std::uint64_t data = handle;
  caller.write(address_ + offset_of(id) + offsetof(ib_uverbs_attr, data), &data, sizeof data);
}

void inject_command_failure(Fabric& fabric) {
  std::uint64_t& countdown = fabric.options.commands_until_failure;
  fail_unless(countdown == 0 || --countdown != 0, EIO);
}

void run_command(Fabric& fabric, Process caller, const Request& request) {
  const Command command(fabric, caller, request);
  for (const auto handlers : {device_handlers(), memory_handlers(), queue_handlers()}) {
    const auto handler = std::ranges::find(handlers, command.code(), &Handler::code);
    if (handler != handlers.end()) {
      if (!handler->destroys) {
        inject_command_failure(fabric);
      }
      return handler->run(command);
    }
  }
  // After this answer to an ioctl, libibverbs uses the older write.
  throw CommandError{request.kind == Request::Kind::ioctl ? EPROTONOSUPPORT : EOPNOTSUPP};
}

}  // namespace nic_model
