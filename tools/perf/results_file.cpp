#include "perf/results_file.h"

#include <stretto/version.h>

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "memory/kind.h"

namespace stretto::perf {
namespace {

using Json = nlohmann::ordered_json;

// Digits past the sixth are noise, and make a file hard to read.
Json rounded(double value) { return std::stod(fmt::format("{:.6g}", value)); }

Json record_of(const Options& options, const Result& row) {
  const bool has_transport = row.choice.starts_with("tl/");
  const std::size_t space = row.choice.find(' ');
  const auto known_if = [](bool known, Json value) { return known ? std::move(value) : Json(); };
  Json record{
      {"operation", row.operation.empty() ? options.operation : row.operation},
      {"memory", memory_kind_names[options.memory]},
      {"ranks", options.ranks},
      {"count", known_if(row.has_size, row.count)},
      {"bytes", known_if(row.has_size, row.bytes)},
      {"transport", has_transport ? Json(row.choice.substr(3, space - 3)) : Json()},
      {"algorithm", has_transport ? row.choice.substr(space + 1) : row.choice},
      {"avg_us", rounded(row.average)},
      {"min_us", rounded(row.least)},
      {"max_us", rounded(row.greatest)},
      {"samples", row.samples},
      {"median_us", rounded(row.median)},
      {"p99_us", rounded(row.percentile_99)},
      {"bus_gb_per_s", known_if(row.has_size, rounded(row.bus_bytes / row.median / 1000))},
  };
  for (const auto& [name, value] : row.figures) {
    record[name] = rounded(value);
  }
  return record;
}

std::string csv_cell(const Json& value) {
  if (!value.is_string()) {
    const std::string number = value.dump();
    return number == "null" ? "" : number;
  }
  const auto& text = value.get_ref<const std::string&>();
  if (text.find_first_of(",\"\r\n") == std::string::npos) {
    return text;
  }
  std::string quoted = "\"";
  for (const char letter : text) {
    quoted.append(letter == '"' ? 2 : 1, letter);
  }
  return quoted + '"';
}

std::string as_csv(const Json& records) {
  Json headings = Json::object();
  for (const Json& record : records) {
    for (const auto& field : record.items()) {
      headings[field.key()] = field.key();
    }
  }
  const auto line_of = [&](const Json& record) {
    std::string line;
    for (const auto& column : headings.items()) {
      line += "," + csv_cell(record.value(column.key(), Json()));
    }
    return line.erase(0, 1) + "\n";
  };
  std::string text = line_of(headings);
  for (const Json& record : records) {
    text += line_of(record);
  }
  return text;
}

std::string as_json(const Options& options, const Results& results, const Json& records) {
  Json document{
      {"stretto", stretto_version()}, {"arguments", options.arguments}, {"header", Json::object()}};
  for (const auto& [name, value] : results.header) {
    document["header"][name] = value;
  }
  document["results"] = records;
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

void write_text(const std::string& path, const char* mode, std::string_view text) {
  std::FILE* file = path == "-" ? stdout : std::fopen(path.c_str(), mode);
  if (file == nullptr) {
    fail_with_errno("opening " + path);
  }
  const bool written = std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if ((file == stdout ? std::fflush(file) : std::fclose(file)) != 0 || !written) {
    fail_with_errno("writing " + path);
  }
}

void check_results_files(const Options& options) {
  for (const std::string& path : {options.json_path, options.csv_path}) {
    if (!path.empty()) {
      write_text(path, "a", "");
    }
  }
}

void write_results_files(const Options& options, const Results& results) {
  if (options.json_path.empty() && options.csv_path.empty()) {
    return;
  }
  Json records = Json::array();
  for (const Result& row : results.rows) {
    records.push_back(record_of(options, row));
  }
  if (!options.json_path.empty()) {
    write_text(options.json_path, "w", as_json(options, results, records));
  }
  if (!options.csv_path.empty()) {
    write_text(options.csv_path, "w", as_csv(records));
  }
}

}  // namespace stretto::perf
