#include "perf/mapped_buffer.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace stretto::perf {

MappedBuffer::MappedBuffer(const Job& job, const Buffer& buffer) {
  ucc_mem_map_t segment{.address = buffer.data(), .len = buffer.size()};
  const ucc_mem_map_params_t params{.segments = &segment, .n_segments = 1};
  std::size_t bytes = 0;
  launch::check(
      ucc_mem_map(job.member().context(), UCC_MEM_MAP_MODE_EXPORT, &params, &bytes, &own_),
      "exporting a buffer");
  if (job.options().mapping == Mapping::global) {
    import_all(job, params, bytes);
  }
}

MappedBuffer::~MappedBuffer() {
  for (ucc_mem_map_mem_h& handle : imported_) {
    ucc_mem_unmap(&handle);
  }
  ucc_mem_unmap(&own_);
}

void MappedBuffer::import_all(const Job& job, const ucc_mem_map_params_t& params,
                              std::size_t own_bytes) {
  auto sizes = job.gather(own_bytes);
  std::vector<std::byte> padded(*std::max_element(sizes.begin(), sizes.end()));
  std::memcpy(padded.data(), own_, own_bytes);
  std::vector<std::byte> all(padded.size() * job.size());
  launch::oob_allgather(job.member().oob(), padded.data(), all.data(), padded.size());

  for (Rank rank = 0; rank < job.size(); ++rank) {
    // ucc_mem_unmap frees an imported copy.
    ucc_mem_map_mem_h handle = std::malloc(sizes[rank]);
    if (handle == nullptr) {
      throw std::bad_alloc();
    }
    std::memcpy(handle, &all[rank * padded.size()], sizes[rank]);
    launch::check(ucc_mem_map(job.member().context(), UCC_MEM_MAP_MODE_IMPORT, &params,
                              &sizes[rank], &handle),
                  "importing a buffer");
    imported_.push_back(handle);
  }
}

}  // namespace stretto::perf
