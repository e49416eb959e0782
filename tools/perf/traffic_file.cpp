// A pattern file is an INI file with a section like this for each matrix:
//
//   [collective]
//   type = ALLTOALLV
//   counts = { 1, 2
//              3, 4 }
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "config/text_file.h"
#include "perf/number.h"
#include "perf/traffic.h"

namespace stretto::perf {
namespace {

constexpr std::size_t most_file_mebibytes = 16;

// The line-by-line parser of a pattern file.
class Parser {
 public:
  explicit Parser(Rank ranks) : ranks_(ranks) {}

  void parse_line(std::string_view line) {
    line = trim(line.substr(0, line.find_first_of("#;")));
    if (inside_braces_) {
      take_counts(line);
    } else if (!line.empty() && !line.starts_with('[')) {
      const auto equals = line.find('=');
      require(equals != line.npos, "'{:.40}' is neither [section] nor key = value", line);
      take_setting(lower(trim(line.substr(0, equals))), trim(line.substr(equals + 1)));
    }
  }

  std::vector<Traffic> finish() {
    require(!inside_braces_, "the file ends before the }} of its counts");
    require(!matrices_.empty(), "the file ends without any counts = {{ ... }}");
    return std::move(matrices_);
  }

 private:
  // Other keys describe the pattern to its reader, as they do for upstream's tool.
  void take_setting(std::string_view key, std::string_view value) {
    if (key == "type") {
      require(lower(value) == "alltoallv", "the type must be ALLTOALLV, not '{:.40}'", value);
    } else if (key == "counts") {
      require(value.starts_with('{'), "counts must start with {{");
      inside_braces_ = true;
      take_counts(value.substr(1));
    }
  }

  void take_counts(std::string_view line) {
    inside_braces_ = !line.ends_with('}');
    for (const auto word : split(line.substr(0, line.size() - (inside_braces_ ? 0 : 1)), ',')) {
      counts_.push_back(parse_number(word, "a count", 0, most_elements));
    }
    if (!inside_braces_) {
      const std::size_t expected = std::size_t{ranks_} * ranks_;
      require(counts_.size() == expected, "{} ranks need {} counts, and this matrix has {}", ranks_,
              expected, counts_.size());
      matrices_.emplace_back(ranks_, std::exchange(counts_, {}));
    }
  }

  Rank ranks_;
  bool inside_braces_ = false;
  std::vector<std::uint64_t> counts_;
  std::vector<Traffic> matrices_;
};

}  // namespace

std::vector<Traffic> read_traffic_file(const std::string& path, Rank ranks) {
  const std::string text = read_text_file(path, most_file_mebibytes);
  Parser parser(ranks);
  std::size_t line_number = 0;
  try {
    for (std::string_view rest = text; !rest.empty() || line_number == 0;) {
      ++line_number;
      parser.parse_line(take_line(rest));
    }
    return parser.finish();
  } catch (const Error& error) {
    fail(error.status(), "{}:{}: {}", path, line_number, error.what());
  }
}

}  // namespace stretto::perf
