// How operations plug into ucc_perftest. A failure is an exception, such as `require` throws: its
// message is printed, and the job ends with a nonzero status.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "perf/job.h"

namespace stretto::perf {

// The interface through which a family declares flags such as "--tokens". Each variable holds its
// default, and outlives the parsing.
class Flags {
 public:
  virtual ~Flags() = default;

  // Several families may declare the same flag. The help shows the first declaration.
  virtual void toggle(const std::string& flag, bool& value, const std::string& help) = 0;
  virtual void number(const std::string& flag, std::uint64_t& value, const std::string& help,
                      std::uint64_t least, std::uint64_t most) = 0;
  virtual void real(const std::string& flag, double& value, const std::string& help, double least,
                    double most) = 0;
  // `index` receives the position of the chosen word in `words`.
  virtual void choice(const std::string& flag, std::size_t& index, const std::string& help,
                      const std::vector<std::string>& words) = 0;
};

// A set of ucc_perftest's operations that share their flags and code. A flag that the chosen
// operation does not take is refused.
class Family {
 public:
  virtual ~Family() = default;

  // The operation names that -c accepts.
  virtual std::vector<std::string> operations() const = 0;

  // Declares the flags that are specific to this family.
  virtual void add_flags(Flags& /*flags*/) {}

  // The shared flags that `operation` honours, such as "-d" and "--seed". Every operation takes
  // -c, -m, -n, -w, -F, --np, --check, --library-memory and the flags for output.
  virtual std::vector<std::string> shared_flags(const std::string& operation) const = 0;

  // Refuses bad combinations once, before the ranks start. It must not touch CUDA.
  virtual void validate(const Options& /*options*/) const {}

  // On every rank: prepares, times, checks if asked, and reports.
  virtual void run(const Job& job) const = 0;
};

std::unique_ptr<Family> make_collective_family();
std::unique_ptr<Family> make_compare_family();
std::unique_ptr<Family> make_local_family();
std::unique_ptr<Family> make_ep_family();
std::unique_ptr<Family> make_matmul_family();
std::unique_ptr<Family> make_channel_family();

}  // namespace stretto::perf
