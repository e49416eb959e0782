#include "perf/mapped_buffer.h"

#include <algorithm>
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
  const auto slots = divide_up(*std::max_element(sizes.begin(), sizes.end()), sizeof copies_[0]);
  std::vector<std::max_align_t> padded(slots);
  std::memcpy(padded.data(), own_, own_bytes);
  copies_.resize(slots * job.size());
  launch::oob_allgather(job.member().oob(), padded.data(), copies_.data(),
                        slots * sizeof copies_[0]);

  for (Rank rank = 0; rank < job.size(); ++rank) {
    ucc_mem_map_mem_h handle = &copies_[rank * slots];
    launch::check(ucc_mem_map(job.member().context(), UCC_MEM_MAP_MODE_IMPORT, &params,
                              &sizes[rank], &handle),
                  "importing a buffer");
    imported_.push_back(handle);
  }
}

}  // namespace stretto::perf
