// Memory that the caller has mapped, as tl/ucp registers and finds it.
#include "components/tl/ucp/registration_table.h"

#include "support/processes.h"

namespace stretto::test {
namespace {

Bytes registered_range(const ucp::RegistrationTable::Handle& handle) {
  ucp_mem_attr_t attributes{.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH};
  EXPECT_EQ(ucp_mem_query(handle.get(), &attributes), UCS_OK);
  return {static_cast<std::byte*>(attributes.address), attributes.length};
}

TEST(RegistrationTable, ABufferGetsARegistrationThatCoversItAndOutlastsTheMapping) {
  on_bare_processes(1, [](const ucc_oob_coll_t&) {
    std::vector<std::byte> storage(mib);
    const Bytes all(storage);
    ucp::RegistrationTable::Handle in_flight;
    {
      const ucp::Worker worker("UCC", "all", ucp::TcpSends::queued, ucp::Keepalive::off);
      ucp::RegistrationTable registrations;
      std::shared_ptr<void> outer = registrations.add(worker, all.subspan(64 * kib, 512 * kib));
      const std::shared_ptr<void> inner =
          registrations.add(worker, all.subspan(128 * kib, 4 * kib));
      const Bytes buffer = all.subspan(128 * kib, 256 * kib);
      in_flight = registrations.find_covering(buffer);
      ASSERT_NE(in_flight, nullptr);
      EXPECT_EQ(registrations.find_covering(all.first(65 * kib)), nullptr);
      EXPECT_EQ(registrations.find_covering(all.subspan(64 * kib, 512 * kib + 1)), nullptr);

      outer.reset();
      EXPECT_EQ(registrations.find_covering(buffer), nullptr);
      EXPECT_NE(registrations.find_covering(buffer.first(4 * kib)), nullptr);
    }
    const Bytes range = registered_range(in_flight);
    EXPECT_LE(range.data(), &all[64 * kib]);
    EXPECT_GE(range.data() + range.size(), &all[576 * kib]);
  });
}

}  // namespace
}  // namespace stretto::test
