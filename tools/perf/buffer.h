#pragma once

#include <memory>
#include <span>
#include <vector>

#include "perf/job.h"

namespace stretto::perf {

// A benchmark's buffer, in the kind of memory that -m and --library-memory ask for. Its contents
// start undefined.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Job& job, std::size_t bytes) : Buffer(job, bytes, job.options().library_memory) {}
  Buffer(const Job& job, std::size_t bytes, bool from_library);

  // Null if the buffer is empty.
  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(memory_.get());
  }
  std::size_t size() const { return size_; }

  // Blocking copies from and to the host. They do not wait for the job's stream.
  void write(ConstBytes from, std::size_t offset = 0) const;
  void read(Bytes to, std::size_t offset = 0) const;
  void fill(std::byte value) const;

  template <class T>
  void write(const std::vector<T>& values) const {
    write(std::as_bytes(std::span(values)));
  }
  template <class T = std::byte>
  std::vector<T> contents() const {
    std::vector<T> values(size_ / sizeof(T));
    read(std::as_writable_bytes(std::span(values)));
    return values;
  }

 private:
  void transfer(Bytes to, ConstBytes from) const;

  std::shared_ptr<void> memory_;
  std::size_t size_ = 0;
  bool on_gpu_ = false;
};

}  // namespace stretto::perf
