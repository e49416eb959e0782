#include "components/tl/shm/peer_process.h"

#include <sys/uio.h>

namespace stretto::shm {

PeerProcess::PeerProcess(const Peer& peer, std::uint64_t id_address) : pid_(peer.location.pid) {
  std::uint64_t id = 0;
  readable_ = read(id_address, bytes_of(id)) && id == peer.id;
}

bool PeerProcess::read(std::uint64_t address, Bytes into) const {
  // One call moves at most 2 GiB.
  while (readable_ && !into.empty()) {
    const iovec local{into.data(), into.size()};
    const iovec remote{reinterpret_cast<void*>(address), into.size()};
    const ssize_t copied = process_vm_readv(pid_, &local, 1, &remote, 1, 0);
    if (copied <= 0) {
      break;
    }
    into = into.subspan(copied);
    address += copied;
  }
  return into.empty();
}

const std::byte* PeerProcess::view(const Rts& rts) {
  if (rts.slab_file == Rts::private_memory) {
    return nullptr;
  }
  auto slab = slabs_.find(rts.slab_file);
  if (slab == slabs_.end()) {
    try {
      const Descriptor file = Descriptor::of_process(pid_, rts.slab_file);
      slab = slabs_.try_emplace(rts.slab_file, file, 0, rts.slab_bytes).first;
    } catch (const Error&) {
      return nullptr;
    }
  }
  return slab->second.bytes().data() + rts.address;
}

}  // namespace stretto::shm
