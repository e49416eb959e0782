/* The version of the UCC interface that Stretto implements. Its own is in stretto/version.h. */
#ifndef UCC_VERSION_H_
#define UCC_VERSION_H_

#define UCC_VERSION_MAJOR_SHIFT 24
#define UCC_VERSION_MINOR_SHIFT 16

/** Packs a version into one number, for comparison with UCC_API_VERSION. */
#define UCC_VERSION(major, minor) \
  ((major) * (1 << UCC_VERSION_MAJOR_SHIFT) + (minor) * (1 << UCC_VERSION_MINOR_SHIFT))

#define UCC_API_MAJOR 1
#define UCC_API_MINOR 8
#define UCC_API_VERSION UCC_VERSION(UCC_API_MAJOR, UCC_API_MINOR)
#define UCC_VERSION_STRING "1.8.0"
#define UCC_GIT_REVISION "stretto"

#endif
