// The MPI's own collectives, as a peer. This is part of the MPI module.
#define OMPI_SKIP_MPICXX 1
#define MPICH_SKIP_MPICXX 1
#include <mpi.h>

#include "perf/mpi_ranks.h"

namespace stretto::perf {
namespace {

// No MPI result is tested here: by default an error aborts the job.
class MpiPeer final : public Peer {
 public:
  std::string describe() const override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    const std::string version = text.data();
    return version.substr(0, version.find_first_of(",\n"));
  }

  void run(Op op, const float* src, float* dst, std::size_t count) override {
    const int floats = static_cast<int>(count);
    if (op == Op::allreduce) {
      MPI_Allreduce(src, dst, floats, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    } else if (op == Op::alltoall) {
      MPI_Alltoall(src, floats, MPI_FLOAT, dst, floats, MPI_FLOAT, MPI_COMM_WORLD);
    } else if (op == Op::allgather) {
      MPI_Allgather(src, floats, MPI_FLOAT, dst, floats, MPI_FLOAT, MPI_COMM_WORLD);
    } else if (op == Op::reduce_scatter) {
      MPI_Reduce_scatter_block(src, dst, floats, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    } else {
      MPI_Bcast(dst, floats, MPI_FLOAT, 0, MPI_COMM_WORLD);
    }
  }
};

}  // namespace
}  // namespace stretto::perf

stretto::perf::Peer* stretto_new_mpi_peer() { return new stretto::perf::MpiPeer; }
