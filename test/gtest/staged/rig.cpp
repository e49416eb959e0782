#include "staged/rig.h"

#include "base/text.h"
#include "support/gpu.h"

namespace stretto::test {
namespace {

std::unique_ptr<Device> open_device([[maybe_unused]] Rank rank) {
#ifdef HAVE_CUDA
  if (count_gpus() > 0) {
    return open_cuda_device(rank);
  }
#endif
  return open_simulated_device();
}

std::string naming(std::string text, std::string_view transport) {
  const std::size_t place = text.find("GPU");
  return place == std::string::npos ? text : text.replace(place, 3, transport);
}

}  // namespace

void on_devices(const std::string& node_map, const Settings& settings,
                const std::function<void(const DeviceRank&)>& body) {
  SCOPED_TRACE("nodes " + node_map);
  const std::vector<std::string_view> labels = split(node_map, ',');
  if (labels.front() != labels.back()) {
    SKIP_WITHOUT_UCX();
  }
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
  const Member member(oob, options);
  launch::Owned<ucc_ee> engine = launch::create_engine(member.team(), device->stream());
  const DeviceRank self{{member, *device, engine.get()}, *device};
  body(self);
  self.oob_barrier();
  EXPECT_EQ(ucc_ee_destroy(engine.release()), UCC_OK);
}

}  // namespace stretto::test
