#include "fabric.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command.h"

namespace nic_model {

void record_violation(Report& report, std::string_view what) {
  if (report.violations++ == 0) {
    what.copy(report.first_violation.data(), report.first_violation.size() - 1);
  }
}

Features Fabric::features(Nic nic) const {
  Features features = options.nodes[nic.node];
  features.roce |= options.devices[nic.device].ethernet;
  features.port_active &= options.devices[nic.device].active;
  return features;
}

std::array<std::uint8_t, 16> Fabric::gid_of(Nic nic) {
  std::array<std::uint8_t, 16> gid{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 198, 18};
  set_big_endian(gid, 14, 2, lid_of(nic));
  return gid;
}

std::optional<Nic> Fabric::nic_at(const Path& path, Nic from) const {
  const bool roce = features(from).roce;
  const unsigned lid = !roce ? path.lid : path.gid ? big_endian(*path.gid, 14, 2) : 0;
  const Nic nic{lid & 0xff, (lid >> 8) - 1};
  const bool reaches = nic.node < max_nodes && nic.device < options.device_count &&
                       features(nic).port_active && features(nic).roce == roce &&
                       (!roce || path.gid == gid_of(nic)) &&
                       (!options.isolates_rails || nic.device == from.device);
  return reaches ? std::optional(nic) : std::nullopt;
}

void Fabric::open(Process caller, const Request& request) {
  reap();
  const unsigned node = request.node >= 0
                            ? request.node
                            : own_nodes.try_emplace(caller.pid, own_nodes.size()).first->second;
  fail_unless(node < max_nodes, ENODEV);
  const std::string path = fmt::format("/proc/{}/fd/{}", caller.pid, request.descriptor);
  const int file = ::open(path.c_str(), O_RDWR);
  fail_unless(file >= 0, EACCES);
  void* mapping =
      mmap(nullptr, device_file_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
  fail_unless(mapping != MAP_FAILED, ENOMEM);
  const auto device = static_cast<unsigned>(lseek(file, 0, SEEK_END) - device_file_bytes);
  contexts[request.inode] = {{node, device}, file, static_cast<std::uint8_t*>(mapping)};
  ++report.opens.at(device);
}

void Fabric::reap() {
  std::erase_if(contexts, [this](auto& item) {
    const Context& context = item.second;
    if (flock(context.file, LOCK_EX | LOCK_NB) != 0) {
      return false;
    }
    const auto inside = [&](const auto& entry) { return entry.second.context == &context; };
    // No correct program could free these two: libmlx5 keeps its doorbell pages, and a shared
    // domain is busy until the last process has left it.
    std::erase_if(doorbell_pages, inside);
    std::erase_if(domains, inside);
    report.leaked_objects +=
        std::erase_if(receive_queues, inside) + std::erase_if(address_handles, inside) +
        std::erase_if(device_memories, inside) + std::erase_if(keys, inside) +
        std::erase_if(completion_queues, inside) + std::erase_if(queue_pairs, inside);
    munmap(context.mapping, device_file_bytes);
    close(context.file);
    return true;
  });
  count_objects();
}

void Fabric::count_objects() {
  report.live_objects = receive_queues.size() + address_handles.size() + device_memories.size() +
                        keys.size() + completion_queues.size() + queue_pairs.size();
  report.live_domains = domains.size();
  report.live_dma_bufs =
      std::ranges::count_if(keys, [](const auto& item) { return item.second.is_dma_buf; });
  std::uint64_t bytes = 0;
  for (const auto& [handle, memory] : device_memories) {
    bytes += memory.bytes.size();
  }
  report.device_memory_bytes = bytes;
}

std::uint64_t Fabric::random(std::uint64_t bound) {
  if (seed != options.seed) {
    random_state = seed = options.seed;
  }
  random_state = random_state * 6364136223846793005 + 1442695040888963407;
  return (random_state >> 33) % bound;
}

}  // namespace nic_model
