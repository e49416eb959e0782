// Two ranks exchange data both ways from inside one kernel each. The CPUs only wait for the end.
//
//   nvcc -arch=sm_80 two_way_channel.cu -o two_way_channel -Xlinker -rpath=$PREFIX/lib
//     $(pkg-config --cflags --libs ucc ompi-c)
//   mpirun -n 2 ./two_way_channel
#include <stretto/memory.h>

#include <stretto/channel_device.hpp>

#include "mpi_team.h"

constexpr unsigned threads = 256;
constexpr unsigned rounds = 100;

enum : unsigned { send_buffer, recv_buffer, regions };
enum : unsigned { data_has_come, data_was_read, signals };

__device__ unsigned wrong_values;

__device__ int value_of(unsigned rank, unsigned round) {
  return (round * threads + threadIdx.x) * 2 + rank;
}

// All threads write and check. The first one makes the block's channel calls.
__global__ void exchange(stretto_channels_device_t channels, int* out, const int* in) {
  const unsigned peer = channels.rank ^ 1;
  const stretto::device::Channel channel(channels, peer);
  const bool is_leader = threadIdx.x == 0;
  for (unsigned round = 0; round < rounds; ++round) {
    out[threadIdx.x] = value_of(channels.rank, round);
    __syncthreads();
    if (is_leader) {
      channel.put_with_signal({recv_buffer, 0}, {send_buffer, 0}, threads * sizeof(int),
                              data_has_come);
    }
    if (__syncthreads_or(is_leader && channel.wait(data_has_come) != UCC_OK)) {
      return;
    }
    atomicAdd(&wrong_values, in[threadIdx.x] != value_of(peer, round));
    __syncthreads();
    // The peer's answer frees both its receive buffer and this rank's send buffer for the next
    // round.
    if (is_leader) {
      channel.signal(data_was_read);
    }
    if (__syncthreads_or(is_leader && channel.wait(data_was_read) != UCC_OK)) {
      return;
    }
  }
}

int main() {
  mpi_team_t world;
  open_team(&world);
  int gpus = 0;
  if (world.size != 2 || cudaGetDeviceCount(&gpus) != cudaSuccess) {
    fprintf(stderr, "this example needs two ranks and a GPU\n");
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  cudaSetDevice(world.rank % gpus);

  stretto_channel_region_t memory[regions];
  for (stretto_channel_region_t& region : memory) {
    region.bytes = threads * sizeof(int);
    check(stretto_mem_alloc(world.context, region.bytes, UCC_MEMORY_TYPE_CUDA, &region.address));
  }
  stretto_channels_params_t params = {};
  params.struct_size = sizeof params;
  params.mem_type = UCC_MEMORY_TYPE_CUDA;
  params.num_regions = regions;
  params.regions = memory;
  params.num_signals = signals;
  stretto_channels_h channels;
  check(stretto_channels_create(&params, &channels, world.team));
  stretto_channels_device_t handle;
  check(stretto_channels_device_handle(channels, &handle));

  exchange<<<1, threads>>>(handle, static_cast<int*>(memory[send_buffer].address),
                           static_cast<int*>(memory[recv_buffer].address));
  unsigned wrong = 0;
  const bool ran = cudaGetLastError() == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess &&
                   cudaMemcpyFromSymbol(&wrong, wrong_values, sizeof wrong) == cudaSuccess;
  check(ran ? stretto_channels_status(channels, world.rank ^ 1) : UCC_ERR_NO_MESSAGE);
  printf("rank %d: %u of %u values are wrong\n", world.rank, wrong, rounds * threads);

  MPI_Barrier(MPI_COMM_WORLD);
  check(stretto_channels_destroy(channels));
  close_team(&world);
  return wrong != 0;
}
