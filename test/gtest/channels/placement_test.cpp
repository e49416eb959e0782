#include <gmock/gmock.h>

#include <cstdlib>

#include "support/files.h"
#include "support/processes.h"
#include "topo/machine.h"
#include "topo/nics.h"

namespace stretto::test {
namespace {

// Two sockets of one CPU each, with a GPU on the second.
constexpr const char* machine = R"(<?xml version="1.0" encoding="UTF-8"?>
<topology version="2.0">
<object type="Machine" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1">
 <object type="NUMANode" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1"/>
 <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
  <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
 </object>
 <object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1">
  <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1"/>
  <object type="PCIDev" pci_busid="0000:81:00.0" pci_type="0302 [10de:2330] [10de:16c1] a1"/>
 </object>
</object>
</topology>)";

TEST(Placement, FindsTheSocketOfAGpu) {
  on_bare_processes(1, [](const ucc_oob_coll_t&) {
    const TemporaryFile file(machine);
    setenv("HWLOC_XMLFILE", file.path().c_str(), 1);
    const cpu_set_t cpus = cpus_near("0000:81:00.0").value_or(cpu_set_t{});
    EXPECT_EQ(CPU_COUNT(&cpus), 1);
    EXPECT_TRUE(CPU_ISSET(1, &cpus));
    EXPECT_FALSE(cpus_near("0000:82:00.0"));
  });
}

// The part of sysfs that describes GPUs and NICs.
class Sysfs : NonMovable {
 public:
  ~Sysfs() { remove_all(root_); }

  // `place` is its folder below the bridges, and ends with its address.
  void add_device(const std::filesystem::path& place, int numa_node) const {
    write(root_ / "devices" / place / "numa_node", std::to_string(numa_node));
    link(root_ / "bus/pci/devices" / place.filename(), place);
  }

  void add_nic(const std::string& name, const std::string& place, int numa_node,
               const std::string& rate, const std::string& link_layer) {
    add_device(place, numa_node);
    link(root_ / "class/infiniband" / name / "device", place);
    write(root_ / "class/infiniband" / name / "ports/1/rate", rate + " Gb/sec (4X NDR)");
    write(root_ / "class/infiniband" / name / "ports/1/link_layer", link_layer);
    ports_.push_back(name + ":1");
  }

  std::vector<std::string> best_for(const std::string& address) const {
    return best_ports_for(address, ports_, root_);
  }

 private:
  static void write(const std::filesystem::path& file, const std::string& line) {
    create_directories(file.parent_path());
    std::ofstream(file) << line << '\n';
  }

  void link(const std::filesystem::path& from, const std::filesystem::path& place) const {
    create_directories(from.parent_path());
    create_directory_symlink(root_ / "devices" / place, from);
  }

  TemporaryFile name_;
  std::filesystem::path root_ = name_.path() + ".sysfs";
  std::vector<std::string> ports_;
};

TEST(Placement, GivesAGpuTheNearestOfTheFastestNics) {
  using testing::ElementsAre;
  Sysfs sysfs;
  sysfs.add_device("pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:00.0/0000:1b:00.0", 0);
  sysfs.add_device("pci0000:40/0000:40:01.0/0000:41:00.0", 0);
  sysfs.add_device("pci0000:90/0000:90:01.0/0000:9a:00.0", 1);
  const std::string first_switch = "pci0000:10/0000:10:01.0/0000:11:00.0/";
  sysfs.add_nic("beside", first_switch + "0000:12:01.0/0000:1c:00.0", 0, "400", "InfiniBand");
  sysfs.add_nic("management", first_switch + "0000:12:00.0/0000:1b:00.1", 0, "100", "InfiniBand");
  sysfs.add_nic("storage", first_switch + "0000:12:00.0/0000:1b:00.2", 0, "400", "Ethernet");
  sysfs.add_nic("same_socket", "pci0000:10/0000:10:02.0/0000:2a:00.0", 0, "400", "InfiniBand");
  sysfs.add_nic("far", "pci0000:c0/0000:c0:01.0/0000:c1:00.0", 1, "400", "InfiniBand");

  EXPECT_THAT(sysfs.best_for("0000:1B:00.0"), ElementsAre("beside:1"));
  EXPECT_THAT(sysfs.best_for("0000:41:00.0"), ElementsAre("beside:1", "same_socket:1"));
  EXPECT_THAT(sysfs.best_for("0000:9A:00.0"), ElementsAre("far:1"));
  EXPECT_THAT(sysfs.best_for("0000:77:00.0"), ElementsAre("beside:1", "same_socket:1", "far:1"));
}

}  // namespace
}  // namespace stretto::test
