// Both kinds of config handle hold every setting. A context's starts as a copy of its library's.
#include <stretto/faults.h>

#include "api/handles.h"
#include "base/text.h"
#include "config/core_settings.h"
#include "core/registry.h"

using namespace stretto;
using namespace stretto::api;

namespace {

void modify(Config& config, std::string_view prefix, const char* name, const char* value) {
  const std::string full_name = fmt::format("{}{}", prefix, &not_null(name, "name"));
  if (!config.set(full_name, &not_null(value, "value"), "UCC_" + full_name)) {
    fail(UCC_ERR_NO_MESSAGE, "there is no setting UCC_{}", shortened(full_name));
  }
}

// "tl/ucp" becomes "TL_UCP_". Empty if this install has no such component.
std::string prefix_of(std::string_view component) {
  const bool well_formed = component.starts_with("tl/") || component.starts_with("cl/");
  if (!well_formed || (component != "cl/basic" &&
                       Registry::instance().find_transport(component.substr(3)) == nullptr)) {
    return "";
  }
  return upper(fmt::format("{}_{}_", component.substr(0, 2), component.substr(3)));
}

void print(const Config& config, FILE* stream, const char* title, unsigned flags) {
  not_null(stream, "stream");
  if ((flags & UCC_CONFIG_PRINT_HEADER) != 0 && title != nullptr) {
    fmt::print(stream, "#\n# {}\n#\n", title);
  }
  if ((flags & UCC_CONFIG_PRINT_CONFIG) != 0) {
    config.print(stream, (flags & UCC_CONFIG_PRINT_DOC) != 0,
                 (flags & UCC_CONFIG_PRINT_HIDDEN) != 0);
  }
}

template <class Handle>
void release(Handle* config) {
  if (config != nullptr) {
    delete &live(config, "the config");
  }
}

}  // namespace

STRETTO_EXPORT ucc_status_t ucc_lib_config_read(const char* env_prefix, const char* filename,
                                                ucc_lib_config_h* config) {
  return guarded(__func__, [&] {
    ucc_lib_config_h& result = not_null(config, "config");
    result = new ucc_lib_config{
        Registry::instance().read_config(env_prefix != nullptr ? env_prefix : "", filename)};
  });
}

STRETTO_EXPORT ucc_status_t ucc_lib_config_modify(ucc_lib_config_h config, const char* name,
                                                  const char* value) {
  return guarded(__func__, [&] { modify(live(config, "the config"), "", name, value); });
}

STRETTO_EXPORT void ucc_lib_config_print(ucc_lib_config_h config, FILE* stream, const char* title,
                                         ucc_config_print_flags_t print_flags) {
  guarded(__func__, [&] { print(live(config, "the config"), stream, title, print_flags); });
}

STRETTO_EXPORT void ucc_lib_config_release(ucc_lib_config_h config) {
  guarded(__func__, [&] { release(config); });
}

STRETTO_EXPORT ucc_status_t ucc_context_config_read(ucc_lib_h lib, const char* filename,
                                                    ucc_context_config_h* config) {
  return guarded(__func__, [&] {
    ucc_context_config_h& result = not_null(config, "config");
    Config values = live(lib, "the library").config();
    if (filename != nullptr) {
      values.read_file(filename);
    }
    result = new ucc_context_config{std::move(values)};
  });
}

STRETTO_EXPORT ucc_status_t ucc_context_config_modify(ucc_context_config_h config,
                                                      const char* component, const char* name,
                                                      const char* value) {
  return guarded(__func__, [&] {
    const std::string prefix = component != nullptr ? prefix_of(component) : "";
    // Callers try components that may be absent, so this answer is not logged.
    if (component != nullptr && prefix.empty()) {
      return UCC_ERR_NOT_FOUND;
    }
    modify(live(config, "the config"), prefix, name, value);
    return UCC_OK;
  });
}

STRETTO_EXPORT void ucc_context_config_print(ucc_context_config_h config, FILE* stream,
                                             const char* title,
                                             ucc_config_print_flags_t print_flags) {
  guarded(__func__, [&] { print(live(config, "the config"), stream, title, print_flags); });
}

STRETTO_EXPORT void ucc_context_config_release(ucc_context_config_h config) {
  guarded(__func__, [&] { release(config); });
}

STRETTO_EXPORT ucc_status_t stretto_setup_timeout(ucc_context_config_h config, double* seconds) {
  return guarded(__func__, [&] {
    not_null(seconds, "seconds") = live(config, "the config").get(settings::setup_timeout);
  });
}
