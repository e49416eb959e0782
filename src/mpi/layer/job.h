#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "layer/library.h"
#include "layer/mpi_api.h"

namespace stretto::mpi {

// The process's part in the job, from MPI_Init to MPI_Finalize: a context over MPI_COMM_WORLD.
class Job {
 public:
  // Collective over MPI_COMM_WORLD. If any rank fails, none has a job, and rank 0 says so.
  static void start();
  // Null while calls are left to the MPI.
  static Job* current() { return running; }

  ucc_context_h context() const { return context_; }
  bool is_profiled() const { return is_profiled_; }
  MPI_Group world_group() const { return world_group_; }
  // A private copy of MPI_COMM_SELF, on which errors are returned.
  MPI_Comm self() const { return self_; }
  bool serves_nonblocking() const { return serves_nonblocking_; }

  // A positive number that no other call returns, on any rank.
  std::uint64_t unique_id() { return ++ids_ << 32 | static_cast<unsigned>(rank_); }

  // Replaces each value by the greatest on any rank. It progresses the context meanwhile, since a
  // peer may still need this rank's part of an earlier call.
  template <class... Values>
  void take_greatest(MPI_Comm comm, Values&... values) const {
    std::array all{static_cast<std::int64_t>(values)...};
    reduce_to_greatest(comm, all);
    std::size_t index = 0;
    ((values = static_cast<Values>(all[index++])), ...);
  }

  bool all_ranks_of(MPI_Comm comm, bool holds) const {
    bool fails = !holds;
    take_greatest(comm, fails);
    return !fails;
  }

  // Lets the MPI move its own messages.
  [[gnu::noinline]] void progress_mpi() const;

  // Progresses Stretto and the MPI until `test` no longer returns UCC_INPROGRESS.
  template <class Test>
  ucc_status_t wait(Test test) const {
    constexpr unsigned polls_per_mpi_poll = 32;
    ucc_status_t status = UCC_INPROGRESS;
    for (unsigned polls = 1; (status = test()) == UCC_INPROGRESS; ++polls) {
      library.ucc_context_progress(context_);
      if (polls % polls_per_mpi_poll == 0) {
        progress_mpi();
      }
    }
    return status;
  }

 private:
  Job();
  ~Job();

  bool open_library();
  bool open_context();
  void reduce_to_greatest(MPI_Comm comm, std::span<std::int64_t> values) const;
  void report_profile();
  static int finish(MPI_Comm self, int key, void* job, void* unused);

  static inline Job* running = nullptr;

  MPI_Comm world_ = MPI_COMM_NULL;  // A private copy.
  MPI_Comm self_ = MPI_COMM_NULL;
  MPI_Group world_group_ = MPI_GROUP_NULL;
  int rank_ = 0;
  int size_ = 0;
  ucc_lib_h library_ = nullptr;
  ucc_context_config_h config_ = nullptr;
  ucc_context_h context_ = nullptr;
  bool is_thread_safe_ = false;
  bool is_profiled_ = false;
  bool serves_nonblocking_ = false;
  std::atomic<std::uint64_t> ids_ = 0;
};

}  // namespace stretto::mpi
