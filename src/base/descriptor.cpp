#include "base/descriptor.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

namespace stretto {

Descriptor::Descriptor(int result, std::string_view action) : number_(result) {
  if (result < 0) {
    fail_with_errno(action);
  }
}

Descriptor::~Descriptor() {
  if (number_ >= 0) {
    close(number_);
  }
}

Descriptor Descriptor::anonymous_file(const char* label, std::size_t bytes) {
  Descriptor file(memfd_create(label, MFD_CLOEXEC), "creating shared memory");
  if (fchmod(file.get(), S_IRUSR | S_IWUSR) != 0 ||
      ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) {
    fail_with_errno(fmt::format("making {} bytes of shared memory", bytes));
  }
  return file;
}

Descriptor Descriptor::of_process(pid_t pid, int number) {
  const std::string path = fmt::format("/proc/{}/fd/{}", pid, number);
  const std::string action = "opening " + path;
  return {open(path.c_str(), O_RDWR | O_CLOEXEC), action};
}

Mapping::Mapping(const Descriptor& file, std::size_t offset, std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(),
                     static_cast<off_t>(offset));
  if (start == MAP_FAILED) {
    fail_with_errno(fmt::format("mapping {} bytes of shared memory", bytes));
  }
  bytes_ = {static_cast<std::byte*>(start), bytes};
}

Mapping::~Mapping() {
  if (!bytes_.empty()) {
    munmap(bytes_.data(), bytes_.size());
  }
}

}  // namespace stretto
