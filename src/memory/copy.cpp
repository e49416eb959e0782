#include "memory/copy.h"

#include <algorithm>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace stretto {

void copy_past_caches(Bytes to, ConstBytes from) {
  std::size_t done = 0;
#ifdef __x86_64__
  done = std::min(from.size(), -reinterpret_cast<std::uintptr_t>(to.data()) % cache_line);
  std::copy_n(from.data(), done, to.data());
  for (; from.size() - done >= cache_line; done += cache_line) {
    const auto* source = reinterpret_cast<const __m128i_u*>(from.data() + done);
    auto* line = reinterpret_cast<__m128i*>(to.data() + done);
#pragma GCC unroll 4
    for (std::size_t part = 0; part < cache_line / sizeof *line; ++part) {
      _mm_stream_si128(line + part, _mm_loadu_si128(source + part));
    }
  }
  _mm_sfence();
#endif
  std::copy_n(from.data() + done, from.size() - done, to.data() + done);
}

}  // namespace stretto
