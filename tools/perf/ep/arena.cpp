#include "perf/ep/arena.h"

#include <fmt/format.h>

#include <algorithm>

#include "launch/member.h"
#include "perf/ep/cuda.h"
#include "perf/gpu.h"

namespace stretto::perf::ep {
namespace {

constexpr std::size_t guard_bytes = 256;
constexpr std::size_t piece_bytes = 2 * mib;

std::shared_ptr<void> obtain(ucc_context_h context, const Memory& memory, std::size_t bytes) {
  if (memory.allocator == Allocator::library) {
    return launch::allocate(context, bytes, memory.type);
  }
  if (memory.type == UCC_MEMORY_TYPE_HOST) {
    constexpr std::align_val_t alignment{guard_bytes};
    return {operator new(bytes, alignment), [](void* start) { operator delete(start, alignment); }};
  }
  if (memory.allocator == Allocator::chunked) {
    return allocate_chunked(bytes);
  }
  return {Gpu::allocate(bytes, memory.type), Gpu::free};
}

std::uint64_t element_at(const std::byte* place, std::size_t bytes) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, place, std::min(bytes, sizeof bits));
  return bits;
}

}  // namespace

// The wrong bytes in one array, or in the guard bytes before it or after it.
struct Arena::Corruption {
  std::string first;
  std::uint64_t bytes = 0;
  std::uint64_t rows = 0;
  std::int64_t last_row = 0;
};

void Arena::add_array(std::function<void(std::byte*)> publish, Array array) {
  if (array.rows == 0 || array.columns == 0) {
    return;
  }
  const std::size_t start = size_ + guard_bytes + (memory_.shifted ? array.element_bytes : 0);
  arrays_.push_back({std::move(array), start, std::move(publish)});
  size_ = round_up(arrays_.back().end() + guard_bytes, guard_bytes);
}

void Arena::allocate(ucc_context_h context) {
  if (arrays_.empty()) {
    return;
  }
  storage_ = obtain(context, memory_, size_);
  for (const Placed& array : arrays_) {
    array.publish(static_cast<std::byte*>(storage_.get()) + array.offset);
  }
}

Bytes Arena::render(std::size_t offset, CallSet done) {
  const std::size_t end = std::min(size_, offset + piece_bytes);
  rendered_.resize(end - offset);
  std::memset(rendered_.data(), static_cast<int>(poison), rendered_.size());
  for (const Placed& array : arrays_) {
    if ((array.written_by & ~done) != 0) {
      continue;
    }
    const std::size_t row_bytes = array.row_bytes();
    std::uint64_t row = (std::max(offset, array.offset) - array.offset) / row_bytes;
    for (std::size_t at = array.offset + row * row_bytes; row < array.rows && at < end;
         ++row, at += row_bytes) {
      if (at >= offset && at + row_bytes <= end) {
        array.write_row(row, &rendered_[at - offset]);
        continue;
      }
      std::vector<std::byte> whole(row_bytes, poison);
      array.write_row(row, whole.data());
      const std::size_t first = std::max(at, offset);
      std::memcpy(&rendered_[first - offset], &whole[first - at],
                  std::min(at + row_bytes, end) - first);
    }
  }
  return rendered_;
}

void Arena::load() {
  for (std::size_t offset = 0; offset < size_; offset += piece_bytes) {
    const ConstBytes piece = render(offset, input);
    std::byte* place = static_cast<std::byte*>(storage_.get()) + offset;
    if (memory_.type == UCC_MEMORY_TYPE_HOST) {
      std::memcpy(place, piece.data(), piece.size());
    } else {
      Gpu::copy(place, piece.data(), piece.size());
    }
  }
}

void Arena::find_corruption(std::size_t offset, ConstBytes wanted, const std::byte* found,
                            std::vector<Corruption>& corruptions) const {
  std::size_t number = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] == found[i]) {
      continue;
    }
    while (number + 1 < arrays_.size() && offset + i + guard_bytes >= arrays_[number + 1].offset) {
      ++number;
    }
    const Placed& array = arrays_[number];
    const bool inside = offset + i >= array.offset && offset + i < array.end();
    const std::size_t at = offset + i - array.offset;
    const std::int64_t row = inside ? static_cast<std::int64_t>(at / array.row_bytes()) : -1;
    Corruption& corruption = corruptions[number];
    corruption.rows += corruption.bytes == 0 || row != corruption.last_row ? 1 : 0;
    corruption.last_row = row;
    if (corruption.bytes++ != 0) {
      continue;
    }
    if (!inside) {
      corruption.first = fmt::format("a guard byte at offset {} became {:#x}",
                                     static_cast<std::int64_t>(at), element_at(found + i, 1));
      continue;
    }
    const std::size_t start = i - at % array.element_bytes;
    corruption.first = fmt::format("row {} column {} is {:#x} instead of {:#x}{}", row,
                                   at % array.row_bytes() / array.element_bytes,
                                   element_at(found + start, array.element_bytes),
                                   element_at(&wanted[start], array.element_bytes),
                                   array.explain_row ? " (" + array.explain_row(row) + ")" : "");
  }
}

std::string Arena::differences(CallSet done) {
  std::vector<Corruption> corruptions(arrays_.size());
  for (std::size_t offset = 0; offset < size_; offset += piece_bytes) {
    const ConstBytes wanted = render(offset, done);
    const std::byte* found = static_cast<std::byte*>(storage_.get()) + offset;
    if (memory_.type != UCC_MEMORY_TYPE_HOST) {
      fetched_.resize(wanted.size());
      Gpu::copy(fetched_.data(), found, wanted.size());
      found = fetched_.data();
    }
    if (std::memcmp(wanted.data(), found, wanted.size()) != 0) {
      find_corruption(offset, wanted, found, corruptions);
    }
  }

  std::string text;
  for (std::size_t number = 0; number < arrays_.size(); ++number) {
    const Placed& array = arrays_[number];
    if (const Corruption& corruption = corruptions[number]; corruption.bytes != 0) {
      text += fmt::format("  {} [{} x {}]: {}; {} wrong bytes in {} rows, up to row {}\n",
                          array.name, array.rows, array.columns, corruption.first, corruption.bytes,
                          corruption.rows, corruption.last_row);
    }
  }
  return text;
}

}  // namespace stretto::perf::ep
