// What a heap holds of memory that goes back in whole slabs.
#include "memory/heap.h"

#include <gtest/gtest.h>

#include <random>

#include "base/clock.h"

namespace stretto::test {
namespace {

// Its slabs have addresses, but no memory.
struct CountingSource : SlabSource {
  struct Counted : Slab {
    ~Counted() override { *held -= bytes.size(); }

    std::size_t* held = nullptr;
  };

  std::unique_ptr<Slab> make_slab(std::size_t least_bytes) override {
    auto slab = std::make_unique<Counted>();
    slab->bytes = {reinterpret_cast<std::byte*>(next_address), round_up(least_bytes, 2 * mib)};
    slab->kind = MemoryKind::cuda;
    slab->held = &held;
    next_address += slab->bytes.size();
    held += slab->bytes.size();
    return slab;
  }

  std::uintptr_t next_address = std::uintptr_t{1} << 40;
  std::size_t held = 0;
};

struct DeviceHeap : testing::Test {
  static constexpr double long_time = 1e6;

  std::byte* allocate(std::size_t bytes) {
    std::byte* place = heap.allocate(source, MemoryKind::cuda, bytes);
    heap.take_empty_slabs(now());
    return place;
  }

  CountingSource source;
  Heap heap;
};

TEST_F(DeviceHeap, HoldsAtMostTwiceThePeakForGrowingAndRandomSizes) {
  std::mt19937_64 random(1);
  std::vector<Bytes> live;
  std::size_t live_bytes = 0;
  std::size_t peak = 0;
  for (std::size_t step = 0; step < 3000; ++step) {
    const std::size_t growing = 8 * mib + step * 300 * kib;
    const std::size_t bytes = step % 2 == 0 ? growing : 1 + random() % (growing >> random() % 12);
    live.emplace_back(allocate(bytes), bytes);
    peak = std::max(peak, live_bytes += bytes);
    ASSERT_LE(source.held, 2 * peak + 64 * mib) << "in step " << step;
    while (live.size() > random() % 8) {
      std::swap(live[random() % live.size()], live.back());
      heap.free(live.back().data(), long_time);
      live_bytes -= live.back().size();
      live.pop_back();
    }
  }
}

TEST_F(DeviceHeap, AlsoWhenLittleKeepsEachDividedSlabAndSizesHalve) {
  constexpr std::size_t peak = 1024 * mib;
  const auto fill_with = [this](std::size_t bytes) {
    std::vector<std::byte*> places;
    while (places.size() < peak / bytes) {
      places.push_back(allocate(bytes));
      EXPECT_LE(source.held, 2 * peak + 64 * mib) << "with blocks of " << bytes;
    }
    return places;
  };
  const std::vector<std::byte*> small = fill_with(64 * kib);
  for (std::size_t index = 0; index < small.size(); ++index) {
    if (index % 256 != 0) {
      heap.free(small[index], long_time);
    }
  }
  for (const std::size_t bytes : {64 * mib, 32 * mib, 16 * mib}) {
    for (std::byte* place : fill_with(bytes)) {
      heap.free(place, long_time);
    }
  }
}

TEST_F(DeviceHeap, ReusesAnEmptySlabUntilItsTimeIsUp) {
  std::byte* small = allocate(kib);
  const std::size_t for_small = source.held;
  std::byte* large = allocate(100 * mib);
  heap.free(large, long_time);
  EXPECT_EQ(allocate(90 * mib), large);
  heap.free(large, long_time);
  EXPECT_TRUE(heap.take_empty_slabs(now() + long_time / 2).empty());
  EXPECT_EQ(heap.take_empty_slabs(now() + 2 * long_time).size(), 1);
  EXPECT_EQ(source.held, for_small);
  EXPECT_FALSE(heap.locate({large, 1}));
  heap.free(small, long_time);
  heap.take_empty_slabs(Heap::never);
  EXPECT_EQ(source.held, 0);
}

TEST_F(DeviceHeap, AllocatesNothingMoreFromARetiredSlabAndStillGivesItBack) {
  std::byte* first = allocate(kib);
  std::byte* second = allocate(kib);
  const std::size_t one_slab = source.held;
  heap.retire(first);
  heap.free(first, long_time);
  EXPECT_NE(heap.locate({allocate(kib), 1}).value_or(HeapAddress{}).slab, 0);
  heap.free(second, long_time);
  heap.take_empty_slabs(now());
  EXPECT_EQ(source.held, one_slab);
}

}  // namespace
}  // namespace stretto::test
