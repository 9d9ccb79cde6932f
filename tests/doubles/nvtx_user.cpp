// Stands for any library that uses NVTX: this is NVIDIA's own header, with its own tool discovery.
#include <nvtx3/nvToolsExt.h>

extern "C" {
int user_push(const char* name) { return nvtxRangePushA(name); }
int user_push_wide(const wchar_t* name) { return nvtxRangePushW(name); }
int user_pop() { return nvtxRangePop(); }
void user_mark(const char* name) { nvtxMarkA(name); }
uint64_t user_start(const char* name) { return nvtxRangeStartA(name); }
void user_end(uint64_t range) { nvtxRangeEnd(range); }

int user_push_registered(const char* domain_name, const char* name) {
  nvtxDomainHandle_t domain = nvtxDomainCreateA(domain_name);
  nvtxEventAttributes_t event{};
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain, name);
  return nvtxDomainRangePushEx(domain, &event);
}
int user_pop_in(const char* domain_name) {
  return nvtxDomainRangePop(nvtxDomainCreateA(domain_name));
}
}
