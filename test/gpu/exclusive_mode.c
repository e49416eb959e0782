// Preloaded, it refuses a second CUDA context, as a GPU in exclusive-process mode does.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static int refuse(void) {
  const int device_unavailable = 46;
  fputs("a second context was refused\n", stderr);
  return device_unavailable;
}

void* dlsym(void* library, const char* name) {
  void* (*real)(void*, const char*) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  return strcmp(name, "cuCtxCreate_v2") == 0 ? refuse : real(library, name);
}
