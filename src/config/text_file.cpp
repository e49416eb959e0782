#include "config/text_file.h"

#include <cstdio>
#include <memory>

#include "base/error.h"

namespace stretto {

std::string read_text_file(const std::string& path, std::size_t most_mebibytes) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "re"),
                                                             std::fclose);
  if (!file) {
    fail_with_errno("opening " + path);
  }
  std::string text(most_mebibytes * mib + 1, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (std::ferror(file.get()) != 0) {
    fail_with_errno("reading " + path);
  }
  require(text.size() <= most_mebibytes * mib, "{} is over the limit of {} MiB", path,
          most_mebibytes);
  require(text.find('\0') == text.npos, "{} holds zero bytes: save it as UTF-8, not UTF-16", path);
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

}  // namespace stretto
