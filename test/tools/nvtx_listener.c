// Stands where a profiler would, and prints the ranges that it is told of.
#include <inttypes.h>
#include <stdio.h>
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

static nvtxRangeId_t start_range(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* event) {
  static nvtxRangeId_t ranges;
  (void)domain;
  printf("range %" PRIu64 " starts: %s, %" PRIu64 "\n", ++ranges, event->message.ascii,
         event->payload.ullValue);
  return ranges;
}

static void end_range(nvtxDomainHandle_t domain, nvtxRangeId_t range) {
  (void)domain;
  printf("range %" PRIu64 " ends\n", range);
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const NvtxExportTableCallbacks* callbacks = get_table(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable functions = NULL;
  unsigned count = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &functions, &count);
  *functions[NVTX_CBID_CORE2_DomainRangeStartEx] = (NvtxFunctionPointer)start_range;
  *functions[NVTX_CBID_CORE2_DomainRangeEnd] = (NvtxFunctionPointer)end_range;
  return 1;
}
