/* As libcuda.so.1, this lists four GPUs to stretto-report. No CUDA program can use them. */
#include <stdio.h>
#include <string.h>

int cuInit(unsigned flags) { return (int)flags; }

int cuDeviceGetCount(int* count) {
  *count = 4;
  return 0;
}

int cuDeviceGetName(char* name, int length, int device) {
  snprintf(name, length, "Listed GPU %d", device);
  return 0;
}

int cuDeviceGetUuid_v2(char* uuid, int device) {
  memset(uuid, device, 16);
  return 0;
}
