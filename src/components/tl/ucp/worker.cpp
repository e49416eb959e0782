#include "components/tl/ucp/worker.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/error.h"

namespace stretto::ucp {
namespace {

ucp_context_h open_context(const std::string& env_prefix, const std::string& devices) {
  ucp_config_t* read = nullptr;
  check(ucp_config_read(env_prefix.c_str(), nullptr, &read), "reading UCX's settings");
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> config(read, ucp_config_release);
  if (devices != "all") {
    check(ucp_config_modify(read, "NET_DEVICES", devices.c_str()), "applying UCC_NET_DEVICES");
  }
  const ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_AM};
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

// UCX 1.13 tells an endpoint's transports only in print. They come first.
bool uses_rdma(ucp_ep_h endpoint) {
  std::array<char, 4 * kib> text{};
  if (std::FILE* stream = fmemopen(text.data(), text.size() - 1, "w")) {
    ucp_ep_print_info(endpoint, stream);
    std::fclose(stream);
  }
  return std::ranges::any_of(
      std::array{"rc_verbs/", "rc_mlx5/", "dc_mlx5/", "srd/"}, [&](const char* name) {
        return std::string_view(text.data()).find(name) != std::string_view::npos;
      });
}

Worker::Worker(const std::string& env_prefix, const std::string& devices) {
  context_.reset(open_context(env_prefix, devices));
  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  check(ucp_worker_create(context_.get(), &params, &worker), "creating a UCX worker");
  worker_.reset(worker);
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
