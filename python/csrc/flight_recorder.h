// The latest calls of the process, for torch's flight recorder. torch does not export its own
// buffer, so _flight_recorder.py adds these to its dumps.
#pragma once

#include <ATen/core/Tensor.h>
#include <pybind11/pybind11.h>

#include <chrono>
#include <memory>
#include <utility>

namespace stretto::python {

// A torch call, as the flight recorder and the profiler show it.
struct CallSummary {
  const char* name;
  at::TensorList inputs;
  at::TensorList outputs;
  std::optional<int> peer;  // Of a send or receive; -1 for any rank.
};

struct RecordedGroup {
  std::string name;
  std::string description;
  std::vector<std::uint64_t> global_ranks;
  int rank;
};

// The owner of a call's entry. If it is dropped before `complete`, the call shows as failed.
class FlightRecord {
 public:
  FlightRecord(const std::shared_ptr<const RecordedGroup>& group, const CallSummary& call,
               std::uint64_t collectives, std::uint64_t messages,
               std::chrono::milliseconds timeout);
  FlightRecord(FlightRecord&& other) noexcept : id_(std::exchange(other.id_, std::nullopt)) {}
  FlightRecord& operator=(FlightRecord&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~FlightRecord() { retire(false); }

  void complete() { retire(true); }

 private:
  void retire(bool has_completed);

  std::optional<std::uint64_t> id_;
};

// A dict for each entry, oldest first.
pybind11::list flight_records();

}  // namespace stretto::python
