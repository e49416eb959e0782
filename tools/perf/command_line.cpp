#include "perf/command_line.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "base/text.h"
#include "memory/reduction.h"
#include "perf/number.h"

namespace stretto::perf {
namespace {

using Words = std::vector<std::string>;

constexpr std::uint64_t max_local_ranks = 1024;
constexpr std::uint64_t max_calls = 1'000'000'000;

bool contains(const Words& words, const std::string& word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

// The flags under one heading of the help, declared through CLI11.
class FlagGroup final : public Flags {
 public:
  FlagGroup(CLI::App& app, std::string heading) : app_(app), heading_(std::move(heading)) {}

  const Words& names() const { return names_; }

  void toggle(const std::string& flag, bool& value, const std::string& help) override {
    if (CLI::Option* declared = app_.get_option_no_throw(flag)) {
      names_.push_back(flag);
      declared->each([&value](const std::string& text) { CLI::detail::lexical_cast(text, value); });
    } else {
      enrol(app_.add_flag(flag, value, help));
    }
  }

  void number(const std::string& flag, std::uint64_t& value, const std::string& help,
              std::uint64_t least, std::uint64_t most) override {
    add_number(flag, value, help, least, most)->default_str(std::to_string(value));
  }

  void real(const std::string& flag, double& value, const std::string& help, double least,
            double most) override {
    add_text(flag, "X", help, [=, &value](const std::string& text) {
      require(CLI::detail::lexical_cast(text, value) && value >= least && value <= most,
              "{} takes a number from {} to {}, not '{}'", flag, least, most, text);
    })->default_str(fmt::format("{}", value));
  }

  void choice(const std::string& flag, std::size_t& index, const std::string& help,
              const Words& words) override {
    add_choice(flag, help, words, [&index](std::size_t place) {
      index = place;
    })->default_str(words.at(index));
  }

  template <class Target>
  CLI::Option* add_number(const std::string& flag, Target& value, const std::string& help,
                          std::uint64_t least, std::uint64_t most) {
    return add_text(flag, "N", help, [=, &value](const std::string& text) {
      value = parse_number(text, flag, least, most);
    });
  }

  CLI::Option* add_choice(const std::string& flag, const std::string& help, const Words& words,
                          const std::function<void(std::size_t)>& choose) {
    const auto list = fmt::format("{}", fmt::join(words, ", "));
    return add_text(flag, "WORD", help + ": " + list, [=](const std::string& text) {
      const auto found = std::find(words.begin(), words.end(), lower(text));
      require(found != words.end(), "{} does not take '{}'. It takes {}", flag, text, list);
      choose(found - words.begin());
    });
  }

  CLI::Option* add_text(const std::string& flag, const std::string& form, const std::string& help,
                        const std::function<void(const std::string&)>& take) {
    return enrol(app_.add_option_function<std::string>(flag, take, help))->type_name(form);
  }

 private:
  // As with getopt, the last of a repeated flag wins.
  CLI::Option* enrol(CLI::Option* option) {
    names_.push_back(option->get_name());
    return option->group(heading_)->take_last();
  }

  CLI::App& app_;
  std::string heading_;
  Words names_;
};

void add_common_flags(FlagGroup& flags, Options& options, const Words& operations) {
  flags
      .add_choice("-c", "Operation", operations,
                  [&](std::size_t place) { options.operation = operations[place]; })
      ->default_str(options.operation);
  flags.add_number("--np", options.local_ranks, "Fork this many ranks, with no MPI", 1,
                   max_local_ranks);
  flags
      .add_choice("-m", "Memory", {"host", "cuda", "cuda-mng"},
                  [&](std::size_t place) { options.memory = ucc_memory_type_t(place); })
      ->default_str("host");
  flags.toggle("--library-memory", options.library_memory, "Take buffers from stretto_mem_alloc");
  flags.add_number("-n", options.iterations, "Timed calls", 1, max_calls);
  flags.add_number("-w", options.warmup, "Warm-up calls", 0, max_calls);
  flags.toggle("-F", options.bandwidth, "Also print the bus bandwidth");
  flags.toggle("--check", options.check, "Compare results with a reference; a mismatch exits 1");
}

void add_output_flags(FlagGroup& flags, Options& options) {
  const auto add_path = [&](const std::string& flag, std::string& path, const std::string& help) {
    return flags.add_text(flag, "FILE", help, [flag, &path](const std::string& text) {
      require(!text.empty() && (text == "-" || text[0] != '-'),
              "{} needs the name of a file, not '{}'", flag, text);
      path = text;
    });
  };
  flags.toggle("--percentiles", options.percentiles,
               "Also print the median and the 99th percentile");
  add_path("--json", options.json_path, "Write the results there as JSON; - for standard output");
  add_path("--csv", options.csv_path, "The same as CSV");
  add_path("--tune", options.tune_path,
           "Race a collective's algorithms, and add the wins to this ucc.conf")
      ->expected(0, 1)
      ->default_str("ucc.conf");
  flags.toggle("--without-graphs", options.without_graphs,
               "With --tune, also race GPU algorithms that a CUDA graph cannot capture");
}

void refuse_shared_files(const Options& options) {
  Words seen;
  for (const std::string& path : {options.json_path, options.csv_path, options.tune_path}) {
    require(path.empty() || !contains(seen, path), "--json, --csv and --tune cannot share '{}'",
            path);
    seen.push_back(path);
  }
}

void add_data_flags(FlagGroup& flags, Options& options) {
  flags.number("-b", options.first_count, "First count of elements, such as 4k", 0, max_elements);
  flags.number("-e", options.last_count, "Last count", 0, max_elements);
  flags.number("-f", options.factor, "Factor between counts", 2, mib);
  flags.add_text("--gen", "SPEC",
                 "Counts from exp:min=N[@max=N], or for alltoallv from file:name=PATH[@nrep=N] or "
                 "matrix:[kind=K][@nrep=N][@token_size=KB][@num_tokens=N][@tgt_group_size=N]",
                 [&](const std::string& text) {
                   require(!text.empty(), "--gen needs exp:, file: or matrix:");
                   options.generator = text;
                 });
  flags.number("--seed", options.seed, "Seed of random traffic and of checked data", 0, unlimited);

  Words types;
  for (const PredefinedType& type : predefined_types) {
    types.emplace_back(type.name);
  }
  flags.add_choice("-d", "Datatype", types,
                   [&](std::size_t place) { options.datatype = UCC_PREDEFINED_DT(place); });
  flags
      .add_choice("-o", "Reduction", Words(reduction_names.begin(), reduction_names.end()),
                  [&](std::size_t place) { options.reduction = ucc_reduction_op_t(place); })
      ->default_str("sum");
  flags.add_number("-N", options.buffers, "Buffers that memcpy copies or reducedt reduces", 1, 64);
}

void add_call_flags(FlagGroup& flags, Options& options) {
  flags.number("-r", options.root, "Root", 0, unlimited);
  flags.number("-S", options.root_shift, "Move the root this far after each call", 0, max_calls);
  flags.toggle("-i", options.in_place, "In place");
  flags.toggle("-p", options.persistent, "Persistent: init once, and post for each call");
  flags.toggle("-T", options.triggered, "Triggered: post through an execution engine");
  flags.add_choice("-M", "Pass handles from ucc_mem_map", {"none", "local", "global"},
                   [&](std::size_t place) { options.mapping = Mapping(place); });
}

// One end of the range that is given alone pushes the other's default aside.
void settle_counts(const CLI::App& app, Options& options) {
  const bool has_first = app.count("-b") > 0;
  const bool has_last = app.count("-e") > 0;
  require(options.generator.empty() || !(has_first || has_last),
          "--gen gives the counts: leave out -b and -e");
  options.counts_given = has_first || has_last || !options.generator.empty();
  if (!has_last) {
    options.last_count = std::max(options.first_count, options.last_count);
  } else if (!has_first) {
    options.first_count = std::min(options.first_count, options.last_count);
  }
  require(options.first_count <= options.last_count, "-b {} is above -e {}", options.first_count,
          options.last_count);
}

void refuse_other_flags(const CLI::App& app, const Words& taken, const std::string& operation) {
  for (const CLI::Option* option : app.parse_order()) {
    require(contains(taken, option->get_name()), "{} does not apply to {}, which takes {}",
            option->get_name(), operation, fmt::format("{}", fmt::join(taken, " ")));
  }
}

}  // namespace

std::optional<Command> parse_command_line(int argc, char** argv, const Families& families) {
  CLI::App app("Times a collective or another operation of Stretto.", "ucc_perftest");
  Command command;
  Options& options = command.options;
  Words operations;
  for (const auto& family : families) {
    const Words own = family->operations();
    operations.insert(operations.end(), own.begin(), own.end());
  }

  FlagGroup common(app, "Every operation");
  add_common_flags(common, options, operations);
  add_output_flags(common, options);
  FlagGroup shared(app, "Where they apply");
  add_data_flags(shared, options);
  add_call_flags(shared, options);
  std::vector<Words> own_flags;
  for (const auto& family : families) {
    FlagGroup own(app, fmt::format("For {}", fmt::join(family->operations(), ", ")));
    family->add_flags(own);
    own_flags.push_back(own.names());
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app.help());
    return std::nullopt;
  }

  std::size_t chosen = 0;
  while (!contains(families[chosen]->operations(), options.operation)) {
    ++chosen;
  }
  command.family = families[chosen].get();
  Words taken = common.names();
  for (const Words& more : {command.family->shared_flags(options.operation), own_flags[chosen]}) {
    taken.insert(taken.end(), more.begin(), more.end());
  }
  refuse_other_flags(app, taken, options.operation);
  settle_counts(app, options);
  refuse_shared_files(options);
  options.arguments.assign(argv + 1, argv + argc);
  require(!options.library_memory || options.memory != UCC_MEMORY_TYPE_CUDA_MANAGED,
          "--library-memory gives host or cuda memory, not cuda-mng");
  return command;
}

}  // namespace stretto::perf
