// nic_model: runs any program on model nodes, and prints what their NICs did.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "model.h"
#include "request.h"

namespace nic_model {
namespace {

constexpr int skipped = 77;

void prepend(const char* variable, const std::string& item) {
  const char* rest = std::getenv(variable);
  setenv(variable, (rest != nullptr ? item + ":" + rest : item).c_str(), 1);
}

void set_environment(const std::vector<unsigned>& node_sizes) {
  std::vector<std::size_t> node_of_rank;
  for (std::size_t node = 0; node < node_sizes.size(); ++node) {
    node_of_rank.insert(node_of_rank.end(), node_sizes[node], node);
  }
  setenv("UCC_NODE_MAP", fmt::format("{}", fmt::join(node_of_rank, ",")).c_str(), 1);
  setenv("UCC_TL_MLX5_TUNE", "alltoall:inf", 0);
  // The model does not execute what UCX would post.
  setenv("UCX_MODULES", "^ib,rdmacm", 1);
  setenv("UCX_TLS", "self,sm,tcp", 1);
  setenv("UCX_NET_DEVICES", "lo", 1);
  prepend("LD_PRELOAD", nic_model_shim_path());
  prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
}

int run(std::vector<std::string>& program) {
  const pid_t child = fork();
  if (child == 0) {
    std::vector<char*> words;
    std::ranges::transform(program, std::back_inserter(words),
                           [](auto& word) { return word.data(); });
    words.push_back(nullptr);
    execvp(words[0], words.data());
    fmt::print(stderr, "nic_model: cannot run {}: {}\n", words[0], std::strerror(errno));
    _exit(127);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void print(const Report& report) {
  for (unsigned nic = 0; nic < max_nodes; ++nic) {
    const Counts& counts = report.nodes[nic];
    if (counts.wqes != 0) {
      fmt::print(
          "nic_model: NIC {}: {} WQEs, {} messages ({} by DC), {} transposes, {} UMRs, "
          "{} waits, {} probes, {} registrations\n",
          nic, counts.wqes, counts.messages, counts.dc_messages, counts.transposes, counts.umrs,
          counts.waits, counts.probes, counts.registrations);
    }
  }
  fmt::print("nic_model: {} violations, {} stalled WQEs, {} leaked objects\n", report.violations,
             report.stalled_wqes, report.leaked_objects);
  if (report.violations != 0) {
    fmt::print("nic_model: the first violation: {}\n", report.first_violation.data());
  }
}

int run_command_line(int count, char** words) {
  CLI::App app("Runs a program whose ranks see model ConnectX NICs. The program starts the ranks.");
  unsigned nodes = 2;
  std::vector<unsigned> node_sizes{2};
  std::vector<std::string> program;
  Options options;
  Features features;
  const CLI::Option* nodes_given =
      app.add_option("--nodes", nodes, "Nodes")->check(CLI::Range(1U, max_nodes));
  app.add_option("--ranks", node_sizes, "Ranks on each node, or a list such as 4,6")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(1, 1024));
  app.add_option("--nics", options.device_count, "NICs on each node")
      ->check(CLI::Range(1, max_devices));
  app.add_option("--seed", options.seed, "Seeds the order of execution");
  app.add_flag("--roce", features.roce, "Ethernet ports in place of InfiniBand");
  app.add_flag("!--no-transpose", features.transpose, "NICs without the transpose unit");
  app.add_flag("!--no-wait", features.wait_on_data, "NICs without wait-on-data");
  app.add_flag("--big-endian-atomics", features.big_endian_atomics, "Atomics in network order");
  app.add_option("--device-memory", features.device_memory_bytes, "Bytes of memory on each NIC")
      ->check(CLI::Range(0, 1 << 24));
  app.add_flag_callback(
      "--wrong-transpose", [&] { options.mutation = Mutation::swap_rows_and_columns; },
      "NICs that swap a transpose's rows and columns");
  app.add_flag_callback(
         "--wrong-wait", [&] { options.mutation = Mutation::wait_passes_at_once; },
         "NICs whose waits pass at once")
      ->excludes("--wrong-transpose");
  app.add_option("program", program, "The program and its arguments, after --")->required();
  CLI11_PARSE(app, count, words);

  if (node_sizes.size() == 1) {
    node_sizes.resize(nodes, node_sizes[0]);
  } else if (node_sizes.size() > max_nodes || (*nodes_given && node_sizes.size() != nodes)) {
    fmt::print(
        stderr, "nic_model: --ranks lists {} nodes, but --nodes {}\n", node_sizes.size(),
        *nodes_given ? fmt::format("is {}", nodes) : fmt::format("may be at most {}", max_nodes));
    return 2;
  }
  if (!Model::can_run()) {
    fmt::print("nic_model: this machine forbids process_vm_readv, which the model needs\n");
    return skipped;
  }
  options.set_all(features);
  Model model(options);
  set_environment(node_sizes);
  const int status = run(program);
  model.stop();
  print(model.report());
  return status != 0 ? status : model.report().violations != 0;
}

}  // namespace
}  // namespace nic_model

int main(int count, char** words) { return nic_model::run_command_line(count, words); }
