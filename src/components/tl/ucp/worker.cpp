#include "components/tl/ucp/worker.h"

#include <sys/eventfd.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/thread.h"
#include "components/tl/ucp/protocol.h"
#include "components/tl/ucp/socket_fork_guard.h"

namespace stretto::ucp {
namespace {

// Of the library that is loaded, which need not be the one that this was built with.
bool ucx_is_older_than(unsigned major, unsigned minor) {
  std::array<unsigned, 3> version{};
  ucp_get_version(version.data(), &version[1], &version[2]);
  return version < std::array{major, minor, 0U};
}

// Later releases choose by a cost model whether a message can be sent at once.
bool has_fixed_protocols() { return ucx_is_older_than(1, 16); }

// UCX 1.13 reports its transports only as text.
template <class Handle>
std::string printed(void (*print)(Handle, std::FILE*), Handle handle) {
  std::string text(32 * kib, '\0');
  if (std::FILE* stream = fmemopen(text.data(), text.size() - 1, "w")) {
    print(handle, stream);
    std::fclose(stream);
  }
  text.resize(text.find('\0'));
  return text;
}

bool names_any(std::string_view text, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(
      names, [&](std::string_view name) { return text.find(name) != std::string::npos; });
}

// UCX aborts, or tries again without end, if one of these runs out while it starts.
void require_spare_resources() {
  constexpr std::size_t spare_bytes = 64 * mib;
  void* memory = mmap(nullptr, spare_bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) {
    fail_with_errno("finding 64 MiB of address space for UCX (`ulimit -v` and `-d`)");
  }
  munmap(memory, spare_bytes);
  for (std::array<Descriptor, 64> spares; Descriptor & spare : spares) {
    spare = Descriptor(eventfd(0, EFD_CLOEXEC), "finding 64 descriptors for UCX (`ulimit -n`)");
  }
  try {
    start_thread("stretto", [] {}).join();
  } catch (const std::system_error& error) {
    fail(UCC_ERR_NO_RESOURCE, "starting a thread for UCX (`ulimit -u`) failed: {}", error.what());
  }
}

void modify(ucp_config_t* config, const std::string& name, const std::string& value) {
  check(ucp_config_modify(config, name.c_str(), value.c_str()),
        fmt::format("setting UCX's {} to {}", name, value));
}

void set_up_for_tcp(ucp_config_t* config) {
  const std::string prefix = ucx_is_older_than(1, 17) ? "" : "TCP_";
  // If the peer dies during a blocking connect, UCX frees an endpoint that it then hands out. And
  // if its node is silent, the call would block for minutes.
  modify(config, prefix + "CONN_NB", "y");
  for (const char* name : {"TX_SEG_SIZE", "RX_SEG_SIZE"}) {
    modify(config, prefix + name, std::to_string(fragment_bytes + kib));
  }
  if (has_fixed_protocols()) {
    // Other values would limit what can be sent at once.
    modify(config, "ZCOPY_THRESH", "auto");
    modify(config, "RNDV_THRESH", "auto");
    modify(config, "PROTO_ENABLE", "n");
  }
}

ucp_context_h open_context(const std::string& env_prefix, const std::string& devices,
                           Keepalive keepalive, Rendezvous rendezvous, bool has_tcp,
                           bool forbids_zero_copy = false) {
  ucp_config_t* read = nullptr;
  check(ucp_config_read(env_prefix.c_str(), nullptr, &read), "reading UCX's settings");
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> config(read, ucp_config_release);
  if (devices != "all") {
    check(ucp_config_modify(read, "NET_DEVICES", devices.c_str()), "applying UCC_NET_DEVICES");
  }
  if (has_tcp) {
    set_up_for_tcp(read);
  }
  if (forbids_zero_copy) {
    modify(read, "ZCOPY_THRESH", "inf");
  }
  // Over verbs it adds a UD lane, which then carries the handshake too. A UCX with assertions
  // aborts if the endpoint fails or is closed while the handshake is queued there.
  if (keepalive == Keepalive::off) {
    modify(read, "KEEPALIVE_INTERVAL", "inf");
  }
  ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_AM};
  if (rendezvous == Rendezvous::by_get) {
    modify(read, "RNDV_THRESH", "inf");
    params.features |= UCP_FEATURE_RMA;
  }
  ucp_context_h context = nullptr;
  check(ucp_init(&params, read, &context), "opening UCX");
  return context;
}

}  // namespace

void check(ucs_status_t status, std::string_view action) {
  if (status != UCS_OK) {
    fail(UCC_ERR_NO_RESOURCE, "{}: {}", action, ucs_status_string(status));
  }
}

std::string description_of(ucp_context_h context) {
  return printed(ucp_context_print_info, context);
}

std::string description_of(ucp_ep_h endpoint) { return printed(ucp_ep_print_info, endpoint); }

bool names_rdma(std::string_view text) {
  return names_any(text, {"rc_verbs/", "rc_mlx5/", "dc_mlx5/", "srd/"});
}

// UCX prints a line for each transport of the endpoint, with its name and then its uses.
Medium medium_of(ucp_ep_h endpoint) {
  const std::string text = printed(ucp_ep_print_info, endpoint);
  if (names_rdma(text)) {
    return Medium::rdma;
  }
  const std::size_t use = std::min(text.find(" am "), text.find(" am\n"));
  const std::size_t line = text.rfind('\n', use);
  return text.find(":tcp/", line) < use ? Medium::tcp : Medium::other;
}

Worker::Worker(const std::string& env_prefix, const std::string& devices, TcpSends tcp_sends,
               Keepalive keepalive, Rendezvous rendezvous)
    : rendezvous_(rendezvous) {
  require_spare_resources();
  context_.reset(open_context(env_prefix, devices, Keepalive::by_ucx, rendezvous, /*has_tcp=*/true),
                 Cleanup{});
  const std::string resources = printed(ucp_context_print_info, context());
  has_shared_memory_ = names_any(resources, {" posix/", " sysv/", " xpmem/"});
  // The kernel would end the process with SIGXFSZ.
  if (resources.find(" posix/") != std::string::npos && file_size_limit() < 8 * mib) {
    fail(UCC_ERR_NO_RESOURCE,
         "UCX's shared memory needs files of 8 MiB. Raise `ulimit -f`, or set UCX_TLS=^posix");
  }
  // A worker would warn of settings that no transport has taken.
  const bool has_tcp = resources.find(" tcp/") != std::string::npos;
  has_network_ = has_tcp || names_rdma(resources);
  // UCX completes a zero-copy send twice if a TCP peer dies. The setting holds for all transports.
  const bool forbids_zero_copy = has_tcp && tcp_sends == TcpSends::direct && !names_rdma(resources);
  keepalive = names_rdma(resources) ? keepalive : Keepalive::by_ucx;
  if (!has_tcp || forbids_zero_copy || keepalive == Keepalive::off) {
    context_.reset();
    context_.reset(
        open_context(env_prefix, devices, keepalive, rendezvous, has_tcp, forbids_zero_copy),
        Cleanup{});
  }

  const std::vector<Listener> earlier = find_listeners();
  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  check(ucp_worker_create(context_.get(), &params, &worker), "creating a UCX worker");
  worker_.reset(worker);

  // Another thread may have opened one meanwhile, but the worker's address has only its own ports.
  const std::vector<std::byte> own = address();
  for (const Listener& listener : find_listeners()) {
    if (std::ranges::count(earlier, listener.key, &Listener::key) == 0 &&
        !std::ranges::search(own, bytes_of(listener.port)).empty()) {
      listeners_.push_back(listener.key);
    }
  }
}

std::uint64_t Worker::memory_types() const {
  ucp_context_attr_t attributes{.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
  check(ucp_context_query(context(), &attributes), "asking for UCX's kinds of memory");
  return attributes.memory_types;
}

SendsAtOnce Worker::sends_at_once_over_tcp() const {
  // Its cost model prefers zero copy at every length. It could be overruled, but a send at once
  // calls sendmsg, which is slower than a copy and send.
  if (!ucx_is_older_than(1, 22)) {
    return SendsAtOnce::never;
  }
  // A UCX that knows GPUs sends nothing at once after the program has allocated on one.
  return has_fixed_protocols() && memory_types() == UCS_BIT(UCS_MEMORY_TYPE_HOST)
             ? SendsAtOnce::if_there_is_room
             : SendsAtOnce::sometimes;
}

std::vector<std::byte> Worker::address() const {
  ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
  check(ucp_worker_query(get(), &attributes), "asking for the UCX worker's address");
  const auto* bytes = reinterpret_cast<const std::byte*>(attributes.address);
  std::vector<std::byte> address(bytes, bytes + attributes.address_length);
  ucp_worker_release_address(get(), attributes.address);
  return address;
}

void Worker::on_message(unsigned id, ucp_am_recv_callback_t handler, void* argument) const {
  const ucp_am_handler_param_t params{
      .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                    UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
      .id = id,
      .flags = UCP_AM_FLAG_WHOLE_MSG,
      .cb = handler,
      .arg = argument};
  check(ucp_worker_set_am_recv_handler(get(), &params), "setting UCX's message handler");
}

}  // namespace stretto::ucp
