#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "layer/job.h"

namespace stretto::mpi {

// What the layer keeps for a communicator, as an attribute from its first collective on. MPI lets
// only one thread at a time call collectives on it.
class Communicator {
 public:
  static void start();
  static void finish();

  // Call this before freeing a communicator. The delete callbacks of its attributes may still call
  // collectives, before or after the layer's own callback and, in MPICH, at any later time. Those
  // are left to the MPI.
  static void retire(MPI_Comm handle);

  // Local. Null if `handle` is not a communicator, or has been retired.
  static Communicator* of(MPI_Comm handle, const Job& job) {
    CacheEntry& entry = cache[hash_of_handle(handle) % cache.size()];
    const std::uint64_t epoch = current_epoch.load(std::memory_order_relaxed);
    if (entry.handle != handle || entry.epoch != epoch) [[unlikely]] {
      Communicator* found = look_up(handle, job);
      entry = {handle, found != nullptr ? epoch : 0, found};
    }
    return entry.communicator;
  }

  int rank() const { return member_.rank; }
  // The number of blocks in a call, so for an intercommunicator the size of the other group.
  int size() const { return member_.peers; }
  bool is_inter() const { return member_.is_inter; }
  // Equal on all ranks.
  bool can_be_served() const { return can_be_served_; }
  bool has_team() const { return team_ != nullptr; }

  // The first call is collective, and blocks. Null if no team can be made.
  ucc_team_h team(Job& job) {
    if (team_ == nullptr && can_be_served_) [[unlikely]] {
      find_team(job);
    }
    return team_;
  }

  // Room for the counts and displacements of both sides of one call, which init copies.
  std::uint64_t* arrays() {
    if (!arrays_) [[unlikely]] {
      arrays_ = std::make_unique_for_overwrite<std::uint64_t[]>(std::size_t{4} * size());
    }
    return arrays_.get();
  }

  // Counts a call, and returns whether the MPI is due a turn even if the call does not wait.
  bool is_mpi_due() { return ++calls_ % 64 == 0; }

 private:
  struct CacheEntry {
    MPI_Comm handle;
    std::uint64_t epoch;
    Communicator* communicator;
  };

  Communicator(MPI_Comm handle, const Job& job);

  [[gnu::noinline]] static Communicator* look_up(MPI_Comm handle, const Job& job);
  static int on_free(MPI_Comm handle, int key, void* communicator, void* unused);
  bool find_world_ranks(const Job& job);
  [[gnu::noinline]] void find_team(Job& job);

  // This spares each call the reading of an attribute. Freeing any communicator starts a new
  // epoch, because its handle may be used again.
  [[gnu::tls_model("initial-exec")]] static inline thread_local std::array<CacheEntry, 4> cache;
  static inline std::atomic<std::uint64_t> current_epoch = 1;

  MPI_Comm handle_;
  Membership member_;
  bool can_be_served_ = false;
  unsigned calls_ = 0;
  ucc_team_h team_ = nullptr;
  std::vector<int> world_ranks_;  // Empty if they are the ranks themselves.
  std::unique_ptr<std::uint64_t[]> arrays_;
};

}  // namespace stretto::mpi
