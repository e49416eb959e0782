#include "model.h"

#include <fmt/format.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "fabric.h"
#include "request.h"

namespace nic_model {
namespace {

namespace fs = std::filesystem;

void check_system(bool succeeded, const char* action) {
  if (!succeeded) {
    throw std::system_error(errno, std::generic_category(), action);
  }
}

void put(const fs::path& file, const std::string& line) {
  fs::create_directories(file.parent_path());
  std::ofstream(file) << line << '\n';
}

// The few files by which libibverbs finds a ConnectX-7.
std::string make_sysfs(const Options& options) {
  std::string root = fs::temp_directory_path() / "nic_model.XXXXXX";
  check_system(mkdtemp(root.data()) != nullptr, "making the model's sysfs");
  const fs::path classes = fs::path(root) / "class";
  put(classes / "infiniband_verbs/abi_version", "6");
  for (unsigned device = 0; device < options.device_count; ++device) {
    const Device& model = options.devices.at(device);
    const std::string name = fmt::format("mlx5_{}", device);
    const fs::path verbs = classes / fmt::format("infiniband_verbs/uverbs{}", device);
    put(verbs / "ibdev", name);
    put(verbs / "dev", fmt::format("{}:{}", device_major, first_device_minor + device));
    put(verbs / "abi_version", "1");
    const fs::path nic = classes / "infiniband" / name;
    put(nic / "node_type", "1: CA");
    put(nic / "device/modalias", "pci:v000015B3d00001021sv000015B3sd00000041bc02sc07i00");
    put(nic / "ports/1/state", model.active ? "4: ACTIVE" : "1: DOWN");
    put(nic / "ports/1/link_layer",
        model.ethernet || options.nodes[0].roce ? "Ethernet" : "InfiniBand");
    put(nic / "ports/1/rate", fmt::format("{} Gb/sec (4X)", model.gbps));
    std::string cores = fmt::format("{:08x}", model.local_cpus);
    for (int doubling = 0; doubling < 5; ++doubling) {
      cores += "," + cores;
    }
    put(nic / "device/local_cpus", cores);
  }
  return root;
}

int listen_at(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(address.sun_path + 1, sizeof address.sun_path - 2);
  const int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  check_system(bind(listener, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
                   listen(listener, SOMAXCONN) == 0,
               "opening the fabric's socket");
  return listener;
}

}  // namespace

Model::Model(const Options& options)
    : sysfs_(make_sysfs(options)), stop_signal_(eventfd(0, EFD_CLOEXEC)) {
  void* page =
      mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  check_system(page != MAP_FAILED, "mapping the model's report");
  shared_ = new (page) Shared{options, {}};
  const std::string name = fs::path(sysfs_).filename();
  const int listener = listen_at(name);
  fabric_ = fork();
  check_system(fabric_ >= 0, "starting the fabric");
  if (fabric_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Fabric fabric(shared_->options, shared_->report);
    serve(fabric, listener, stop_signal_);
    _exit(0);
  }
  close(listener);
  setenv(socket_variable, name.c_str(), 1);
  setenv("SYSFS_PATH", sysfs_.c_str(), 1);
}

Model::~Model() {
  stop();
  unsetenv(socket_variable);
  unsetenv("SYSFS_PATH");
  close(stop_signal_);
  munmap(shared_, sizeof(Shared));
  std::error_code ignored;
  fs::remove_all(sysfs_, ignored);
}

bool Model::can_run() {
  const int original = 1;
  const pid_t child = fork();
  if (child == 0) {
    pause();
    _exit(0);
  }
  int copy = 0;
  const bool readable =
      child > 0 &&
      Process{child}.read(reinterpret_cast<std::uintptr_t>(&original), &copy, sizeof copy);
  if (child > 0) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }
  return readable;
}

void Model::stop() {
  if (fabric_ == 0) {
    return;
  }
  eventfd_write(stop_signal_, 1);
  int status = 0;
  waitpid(std::exchange(fabric_, 0), &status, 0);
  if (status != 0) {
    record_violation(shared_->report, fmt::format("the fabric crashed with status {}", status));
  }
}

}  // namespace nic_model
