// Memory that the caller has mapped, as tl/ucp registers and finds it.
#include "components/tl/ucp/regions.h"

#include "support/processes.h"

namespace stretto::test {
namespace {

Bytes registered_range(const ucp::Regions::Handle& handle) {
  ucp_mem_attr_t attributes{.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH};
  EXPECT_EQ(ucp_mem_query(handle.get(), &attributes), UCS_OK);
  return {static_cast<std::byte*>(attributes.address), attributes.length};
}

TEST(Regions, ABodyGetsARegistrationThatCoversItAndOutlastsTheMapping) {
  on_bare_processes(1, [](const ucc_oob_coll_t&) {
    std::vector<std::byte> storage(mib);
    const Bytes all(storage);
    ucp::Regions::Handle in_flight;
    {
      const ucp::Worker worker("UCC", "all", ucp::TcpSends::queued);
      ucp::Regions regions;
      std::shared_ptr<void> outer = regions.add(worker, all.subspan(64 * kib, 512 * kib));
      const std::shared_ptr<void> inner = regions.add(worker, all.subspan(128 * kib, 4 * kib));
      const Bytes body = all.subspan(128 * kib, 256 * kib);
      in_flight = regions.around(body);
      ASSERT_NE(in_flight, nullptr);
      EXPECT_EQ(regions.around(all.first(65 * kib)), nullptr);
      EXPECT_EQ(regions.around(all.subspan(64 * kib, 512 * kib + 1)), nullptr);

      outer.reset();
      EXPECT_EQ(regions.around(body), nullptr);
      EXPECT_NE(regions.around(body.first(4 * kib)), nullptr);
    }
    const Bytes range = registered_range(in_flight);
    EXPECT_LE(range.data(), &all[64 * kib]);
    EXPECT_GE(range.data() + range.size(), &all[576 * kib]);
  });
}

}  // namespace
}  // namespace stretto::test
