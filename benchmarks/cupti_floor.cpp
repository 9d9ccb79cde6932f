// A CUPTI client that asks for kernel, copy and memset records and throws them away: the least
// that any tracer built on CUPTI can cost.
#include <cupti.h>
#include <stdlib.h>

static void CUPTIAPI request(uint8_t** buffer, size_t* size, size_t* most_records) {
  *size = 1 << 20;
  *buffer = static_cast<uint8_t*>(malloc(*size));
  *most_records = 0;
}

static void CUPTIAPI complete(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t) {
  free(buffer);
}

extern "C" int floor_start() {
  return cuptiActivityRegisterCallbacks(request, complete) ||
         cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) ||
         cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY) ||
         cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET);
}

extern "C" int floor_stop() { return cuptiActivityFlushAll(1) || cuptiFinalize(); }
