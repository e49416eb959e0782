#include "staged/rig.h"

#include "base/text.h"
#include "build_config.h"

namespace stretto::test {
namespace {

std::unique_ptr<Device> open_device([[maybe_unused]] Rank rank) {
#ifdef HAVE_CUDA
  if (std::unique_ptr<Device> device = open_cuda_device(rank)) {
    return device;
  }
#endif
  return open_simulated_device();
}

std::string naming(std::string text, std::string_view transport) {
  const std::size_t place = text.find("GPU");
  return place == std::string::npos ? text : text.replace(place, 3, transport);
}

}  // namespace

// CUDA does not survive a fork, so a child looks.
bool has_real_gpu() {
  return launch::run_local_ranks(
             1, [](const ucc_oob_coll_t&) { return open_device(0)->transport() != "cuda"; }) == 0;
}

ucc_status_t DeviceRank::post_on_stream(ucc_coll_req_h request) const {
  ucc_ev_t event{.ev_type = UCC_EVENT_COMPUTE_COMPLETE, .req = request};
  const ucc_status_t status = ucc_collective_triggered_post(engine, &event);
  return status == UCC_OK ? ucc_ee_wait(engine, &event) : status;
}

void on_devices(const std::string& node_map, const Settings& settings,
                const std::function<void(const DeviceRank&)>& body) {
  SCOPED_TRACE("nodes " + node_map);
  const std::vector<std::string_view> labels = split(node_map, ',');
#ifndef HAVE_UCX
  if (labels.front() != labels.back()) {
    GTEST_SKIP() << "this build has no UCX, and so nothing between nodes";
  }
#endif
  on_bare_processes(labels.size(),
                    [&](const ucc_oob_coll_t& oob) { with_device(oob, node_map, settings, body); });
}

void with_device(const ucc_oob_coll_t& oob, const std::string& node_map, const Settings& settings,
                 const std::function<void(const DeviceRank&)>& body) {
  const std::unique_ptr<Device> device = open_device(oob.oob_ep);
  SCOPED_TRACE(fmt::format("on a {} device", device->transport()));
  MemberOptions options{{{"NODE_MAP", node_map}, {"COUNTER_START", "4294967290"}}};
  for (const auto& [name, value] : settings) {
    options.settings.emplace_back(name, naming(value, device->transport()));
  }
  Member member(oob, options);
  const ucc_ee_params_t params{UCC_EE_CUDA_STREAM, device->stream(), sizeof(void*)};
  ucc_ee_h engine = nullptr;
  launch::check(ucc_ee_create(member.team(), &params, &engine), "creating an engine");
  const DeviceRank self{member, *device, engine};
  body(self);
  self.oob_barrier();
  EXPECT_EQ(ucc_ee_destroy(engine), UCC_OK);
}

CheckedDeviceCall::CheckedDeviceCall(const DeviceRank& self, const Case& test, Rank rank,
                                     std::array<bool, 2> on_device)
    : self_(self), checked_call_(test, rank, [this](std::size_t bytes) {
        return buffers_.emplace_back(Bytes(self_.device.allocate_pinned(bytes), bytes))
            .pinned.data();
      }) {
  using enum Op;
  auto& src = checked_call_.args().src;
  auto& dst = checked_call_.args().dst;
  const Op op = test.op;
  const bool src_has_counts = op == alltoallv || op == scatterv;
  const bool dst_has_counts =
      op == alltoallv || op == allgatherv || op == gatherv || op == reduce_scatterv;
  move_to_device(src.info.buffer, src_has_counts ? src.info_v.mem_type : src.info.mem_type,
                 on_device[0]);
  move_to_device(dst.info.buffer, dst_has_counts ? dst.info_v.mem_type : dst.info.mem_type,
                 on_device[1]);
  checked_call_.init(self.member.team());
}

// An unused side holds junk, which stays as it is.
void CheckedDeviceCall::move_to_device(void*& buffer, ucc_memory_type_t& memory, bool on_device) {
  if (!on_device) {
    return;
  }
  if (const auto host = UCC_MEMORY_TYPE_HOST; std::memcmp(&memory, &host, sizeof host) == 0) {
    memory = UCC_MEMORY_TYPE_CUDA;
  }
  for (BufferPair& pair : buffers_) {
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(buffer) -
                               reinterpret_cast<std::uintptr_t>(pair.pinned.data());
    if (offset < pair.pinned.size()) {
      pair.device = {self_.device.allocate(pair.pinned.size()), pair.pinned.size()};
      buffer = &pair.device[offset];
    }
  }
}

void CheckedDeviceCall::start(Post how) {
  checked_call_.fill();
  for (const BufferPair& pair : buffers_) {
    if (!pair.device.empty()) {
      self_.device.copy(pair.device, pair.pinned);
    }
  }
  if (how == Post::on_stream) {
    launch::check(self_.post_on_stream(checked_call_.request()), "posting on a stream");
    fetch_results();
  } else {
    self_.device.synchronize();
    launch::check(ucc_collective_post(checked_call_.request()), "posting");
  }
}

void CheckedDeviceCall::fetch_results() {
  for (const BufferPair& pair : buffers_) {
    if (!pair.device.empty()) {
      self_.device.copy(pair.pinned, pair.device);
    }
  }
}

void CheckedDeviceCall::finish(Post how) {
  if (how == Post::plain) {
    self_.member.wait(checked_call_.request());
    fetch_results();
  }
  self_.device.synchronize();
  self_.member.wait(checked_call_.request());
  checked_call_.verify();
}

void run_on_device(const DeviceRank& self, const Case& test, Post how, std::string_view choice,
                   std::array<bool, 2> on_device) {
  try {
    CheckedDeviceCall call(self, test, self.member.rank(), on_device);
    require(call.checked_call().choice().starts_with(choice), "{} was chosen",
            call.checked_call().choice());
    for (unsigned run = 0; run < test.runs; ++run) {
      call.start(how);
      call.finish(how);
    }
  } catch (const std::exception& error) {
    fail(UCC_ERR_NO_MESSAGE, "{} {}, {}: {}", choice, test.describe(),
         how == Post::plain ? "plain" : "on a stream", error.what());
  }
}

}  // namespace stretto::test
