// Versions, status strings and the library handle.
#include <stretto/version.h>

#include "api/handles.h"

using namespace stretto;
using namespace stretto::api;

STRETTO_EXPORT const char* stretto_version() { return STRETTO_VERSION_STRING; }

STRETTO_EXPORT const char* ucc_get_version_string() { return UCC_VERSION_STRING; }

STRETTO_EXPORT void ucc_get_version(unsigned* major_version, unsigned* minor_version,
                                    unsigned* release_number) {
  guarded(__func__, [&] {
    not_null(major_version, "major_version") = UCC_API_MAJOR;
    not_null(minor_version, "minor_version") = UCC_API_MINOR;
    not_null(release_number, "release_number") = 0;
  });
}

STRETTO_EXPORT const char* ucc_status_string(ucc_status_t status) {
  switch (status) {
    case UCC_OK:
      return "Success";
    case UCC_INPROGRESS:
      return "In progress";
    case UCC_OPERATION_INITIALIZED:
      return "Not posted yet";
    case UCC_ERR_NOT_SUPPORTED:
      return "Not supported";
    case UCC_ERR_NOT_IMPLEMENTED:
      return "Not implemented";
    case UCC_ERR_INVALID_PARAM:
      return "Invalid parameter";
    case UCC_ERR_NO_MEMORY:
      return "Out of memory";
    case UCC_ERR_NO_RESOURCE:
      return "A resource is missing or exhausted";
    case UCC_ERR_NO_MESSAGE:
      return "Failed; see the log";
    case UCC_ERR_NOT_FOUND:
      return "Not found";
    case UCC_ERR_TIMED_OUT:
      return "Timed out";
    case UCC_ERR_IO_ERROR:
      return "Communication failed";
    default:
      return "Unknown status";
  }
}

STRETTO_EXPORT ucc_status_t ucc_init_version(unsigned api_major_version, unsigned api_minor_version,
                                             const ucc_lib_params_t* params,
                                             ucc_lib_config_h config, ucc_lib_h* lib) {
  return guarded(__func__, [&] {
    const CallerVersion version(api_major_version, api_minor_version);
    const bool has_mode = (not_null(params, "params").mask & UCC_LIB_PARAM_FIELD_THREAD_MODE) != 0;
    const unsigned mode = has_mode ? number_in(params->thread_mode) : unsigned{UCC_THREAD_SINGLE};
    require(mode <= UCC_THREAD_MULTIPLE, "{} is not a thread mode", mode);
    ucc_lib_h& result = not_null(lib, "lib");
    result = new ucc_lib_info(live(config, "the config"), static_cast<ucc_thread_mode_t>(mode));
    result->version = version;
    version.warn_of_unknown("ucc_lib_params_t::mask", params->mask, lib_fields);
  });
}

STRETTO_EXPORT ucc_status_t ucc_lib_get_attr(ucc_lib_h lib, ucc_lib_attr_t* attr) {
  return guarded(__func__, [&] {
    const Library& library = live(lib, "the library");
    const MaskedWriter write{not_null(attr, "attr").mask};
    write(UCC_LIB_ATTR_FIELD_THREAD_MODE, attr->thread_mode, library.thread_mode());
    write(UCC_LIB_ATTR_FIELD_COLL_TYPES, attr->coll_types, library.collectives());
    write(UCC_LIB_ATTR_FIELD_REDUCTION_TYPES, attr->reduction_types,
          UCC_MASK(UCC_OP_LAST) & ~(UCC_BIT(UCC_OP_MAXLOC) | UCC_BIT(UCC_OP_MINLOC)));
    write(UCC_LIB_ATTR_FIELD_SYNC_TYPE, attr->sync_type, UCC_NO_SYNC_COLLECTIVES);
  });
}

STRETTO_EXPORT ucc_status_t ucc_finalize(ucc_lib_h lib) {
  return guarded(__func__, [&] { delete &live(lib, "the library"); });
}
