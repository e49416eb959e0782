#pragma once

#include <cstring>

#include "base/types.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace stretto::ep {

// A copy that goes around the caches, and so need not first read the lines that it overwrites.
// memcpy does this by itself only for single copies far longer than a row.
inline void copy_streaming(std::byte* to, const std::byte* from, std::size_t bytes) {
  std::size_t done = 0;
#ifdef __SSE2__
  const std::size_t head = -reinterpret_cast<std::uintptr_t>(to) % cache_line;
  if (bytes >= head + kib) {
    std::memcpy(to, from, head);
    const std::size_t end = bytes - (bytes - head) % cache_line;
#pragma GCC unroll 4
    for (done = head; done < end; done += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                       _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from + done)));
    }
    _mm_sfence();
  }
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace stretto::ep
