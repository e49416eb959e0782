// The settings that belong to no component.
#pragma once

#include <algorithm>
#include <array>

#include "base/log.h"
#include "config/setting.h"

namespace stretto::settings {

// The levels after "trace" are upstream's finer ones, and mean the same as "trace".
inline constexpr std::string_view log_levels =
    "fatal,error,warn,diag,info,debug,trace,req,data,async,func,poll";

constexpr LogLevel as_log_level(std::size_t choice) {
  return static_cast<LogLevel>(std::min(choice, static_cast<std::size_t>(LogLevel::trace)));
}

inline constexpr TextSetting transports{
    "TLS", "all",
    "The transports that may run calls, such as shm,ucp. A leading ^ excludes them instead."};

inline constexpr TextSetting basic_transports{
    "CL_BASIC_TLS", "all", "A second list like UCC_TLS. A transport must pass both."};

inline constexpr TextSetting layers{"CLS", "auto",
                                    "Upstream's layers, from basic, hier, doca_urom and all. When "
                                    "set, it alone decides whether the "
                                    "transport of the same name is used."};

inline constexpr ChoiceSetting log_level{"LOG_LEVEL",
                                         "warn",
                                         "What is logged. At info, each team's score table is too.",
                                         {.choices = log_levels}};

inline constexpr ChoiceSetting call_trace{
    "COLL_TRACE",
    "warn",
    "At info, logs the transport and algorithm of each call. At debug, also each post and its end.",
    {.choices = log_levels}};

inline constexpr TextSetting log_file{"LOG_FILE", "",
                                      "A file to append the log to, or stdout. Empty means stderr. "
                                      "%h is the host and %p the process id."};

inline constexpr TextSetting net_devices{
    "NET_DEVICES", "all", "The network devices that transports may use, such as mlx5_0:1."};

inline constexpr TextSetting node_map{
    "NODE_MAP", "",
    "Makes one machine stand for several. Either one label, for this process, or a label for each "
    "rank of the context, such as 0,0,1,1. Ranks with different labels are on different nodes, "
    "and a label of the form NODE:SOCKET gives the socket too."};

inline constexpr FlagSetting mixed_memory{
    "MIXED_MEMORY",
    "auto",
    "Lets the buffers of one collective be in host memory on some ranks and in GPU memory on "
    "others. With y, all GPU buffers are staged through the host. auto allows it only under "
    "stretto-run, where long calls with no host buffer still use tl/cuda.",
    {.automatic = true, .team_wide = true}};

inline constexpr BytesSetting staging_chunk{
    "STAGING_CHUNK_SIZE",
    "4M",
    "A longer call that is staged through the host runs in chunks of this size, whose copies "
    "overlap the communication. inf stages every call whole.",
    {.least = 64, .team_wide = true}};

inline constexpr SecondsSetting setup_timeout{
    "SETUP_TIMEOUT", "600s",
    "How long team creation, a team's first GPU call and MPI_Init under stretto-run wait for the "
    "other ranks, and how long one exchange over a caller's OOB may take."};

inline constexpr SecondsSetting peer_timeout{
    "PEER_TIMEOUT",
    "60s",
    "How long a rank on another node may leave pings unanswered before it counts as lost. A thread "
    "answers them. inf, which suits debuggers, does without that thread.",
    {.team_wide = true}};

inline constexpr SecondsSetting stall_warning{
    "STALL_WARNING", "60s",
    "How long a request may wait before a warning says, once, which ranks it is waiting for."};

inline constexpr FlagSetting check{
    "CHECK",
    "n",
    "Whether ranks compare their arguments before each call, and say who passed what.",
    {.team_wide = true}};

inline constexpr ChoiceSetting exit_on_failure{
    "EXIT_ON_FAILURE",
    "auto",
    "Whether a call that fails in flight ends the process. auto does so where its output would "
    "otherwise be used: on a GPU stream, unless the team masks ranks, and under an MPI's "
    "own UCC support.",
    {.choices = "auto,y,n"}};

inline constexpr ChoiceSetting history_format{
    "HISTORY_FORMAT",
    "text",
    "How a team's latest operations are logged when it fails.",
    {.choices = "text,json,none"}};

inline constexpr SecondsSetting team_id_patience{
    "TEAM_ID_PATIENCE",
    "auto",
    "How long a team made from a rank map waits for its peers' team of the same id, once they "
    "have made one with another id. Its creation then fails. 0 ignores ids and matches teams by "
    "order, which suits process-local ids. auto is inf under MPI or with THREAD_MULTIPLE, "
    "and otherwise 5s.",
    {.automatic = true}};

inline constexpr ChoiceSetting caller{
    "CALLER",
    "auto",
    "Who calls the library. Stretto's MPI layer sets pmpi. auto recognizes Open MPI, OpenSHMEM and "
    "an MPICH that is a shared library.",
    {.choices = "auto,pmpi,mpich", .hidden = true}};

inline constexpr FlagSetting profile{
    "PROFILE", "n", "Whether rank 0 prints a table of the whole job's calls when the job ends."};

inline constexpr TextSetting profile_trace{
    "PROFILE_TRACE", "",
    "A file to which rank 0 writes a trace of the whole job, for Perfetto. It implies "
    "UCC_PROFILE."};

inline constexpr SecondsSetting profile_timeout{
    "PROFILE_TIMEOUT", "20s",
    "How long the end of a profiled job waits for other ranks. The table then lacks those."};

inline constexpr NumberSetting counter_start{
    "COUNTER_START",
    "0",
    "The first value of sequence numbers and other counters that may wrap.",
    {.team_wide = true, .hidden = true}};

inline constexpr auto core = std::to_array<const Setting*>(
    {&transports,     &basic_transports, &layers,        &log_level,     &call_trace,
     &log_file,       &net_devices,      &node_map,      &mixed_memory,  &staging_chunk,
     &setup_timeout,  &peer_timeout,     &stall_warning, &check,         &exit_on_failure,
     &history_format, &team_id_patience, &profile,       &profile_trace, &profile_timeout,
     &caller,         &counter_start});

}  // namespace stretto::settings
