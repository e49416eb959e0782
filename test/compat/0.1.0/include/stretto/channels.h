/* Device channels: transfers that a kernel starts itself, to any rank of a team.
 *
 * Threads push commands to a FIFO, and a proxy thread of the library carries them out. This header
 * is the host's side. Kernels include <stretto/channel_device.hpp>. */
#ifndef STRETTO_CHANNELS_H_
#define STRETTO_CHANNELS_H_

#include <ucc/api/ucc.h>

BEGIN_C_DECLS

typedef struct stretto_channels* stretto_channels_h;

/** Memory that transfers may read and write. It must outlive the channels. */
typedef struct stretto_channel_region {
  void* address;
  size_t bytes;
} stretto_channel_region_t;

/** Zero the struct, set `struct_size` to its sizeof, and fill in what is needed. */
typedef struct stretto_channels_params {
  size_t struct_size;
  /** CUDA: the regions and the calling threads are on the current device. HOST: on the CPU. */
  ucc_memory_type_t mem_type;
  /** At most 64, equal on all ranks. Their sizes may differ. Ranks of one node copy directly where
   *  the regions of both are all from stretto_mem_alloc, and otherwise use the network. */
  uint32_t num_regions;
  const stretto_channel_region_t* regions;
  uint32_t num_signals;   /**< For each peer: at most 4096, equal on all ranks. Zero takes 1. */
  uint32_t fifo_depth;    /**< A power of two up to 65536. Zero takes 512. */
  double timeout_seconds; /**< How long one call on a channel may wait. Zero takes 300. */
  double spin_seconds;    /**< How long an idle proxy polls before it sleeps. Zero takes 0.002. */
  /** Host memory for network transfers: 128 KiB to 1 GiB, equal on all ranks. Zero takes 32 MiB. */
  size_t staging_bytes;
} stretto_channels_params_t;

/** Opens a channel to every rank of the team, this one included, and starts the proxy.
 *  All ranks call it, in the same order. It blocks until they have, and fails on all or on none. */
ucc_status_t stretto_channels_create(const stretto_channels_params_t* params,
                                     stretto_channels_h* channels, ucc_team_h team);

/** What a kernel needs of the channels. Pass it by value. Its fields are the library's. */
typedef struct stretto_channels_device {
  /* In the memory of the calling threads. */
  uint64_t* head;       /* The next position of the FIFO. */
  uint64_t* known_tail; /* A recent copy of `tail`. */
  uint64_t* taken;      /* [ranks, signals] what waits have consumed. */
  /* In host memory, written by the calling threads. */
  uint64_t* slots;
  uint64_t* complaint;
  /* In host memory, written by proxies. */
  const uint64_t* tail;    /* The first position that the proxy has not read. */
  const uint64_t* status;  /* [ranks + 1] of each channel, and then of the FIFO. */
  const uint64_t* flushed; /* [ranks] the position after the latest flush that has ended. */
  const uint64_t* arrived; /* [ranks, signals] */
  uint64_t timeout_ns;
  uint32_t depth; /* Of the FIFO. */
  uint32_t rank;
  uint32_t ranks;
  uint32_t signals;
} stretto_channels_device_t;

/** It is the same throughout the channels' life, so a captured graph may hold it. */
ucc_status_t stretto_channels_device_handle(stretto_channels_h channels,
                                            stretto_channels_device_t* handle);

/** UCC_OK, or why the channel to `peer` has ended. The cause is also logged. */
ucc_status_t stretto_channels_status(stretto_channels_h channels, uint32_t peer);

/** What this rank's proxy has done since the channels were created. */
typedef struct stretto_channels_counters {
  size_t struct_size;
  uint64_t commands;
  uint64_t copied_bytes;   /**< Inside the node. */
  uint64_t sent_bytes;     /**< Handed to the network: data and the proxy's own headers. */
  uint64_t received_bytes; /**< The same from the network. */
  uint64_t staged_bytes;   /**< Data that passed through staging memory, in either direction. */
  uint64_t sleeps;
} stretto_channels_counters_t;

/** Set `struct_size` first. Any thread may call it at any time. */
ucc_status_t stretto_channels_read_counters(stretto_channels_h channels,
                                            stretto_channels_counters_t* counters);

/** Local. Gives queued commands a second to finish, and then ends every wait on these channels,
 *  here and on the peers, with an error. So call it after a barrier, and before the team is
 *  destroyed. Once it returns, nothing touches the regions. NULL is accepted. */
ucc_status_t stretto_channels_destroy(stretto_channels_h channels);

END_C_DECLS

#endif
