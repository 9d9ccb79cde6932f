#include "standstill.h"

#include "buffers.h"
#include "calls.h"
#include "devices.h"
#include "gpu.h"
#include "libraries.h"
#include "system.h"

namespace wf::standstill {
namespace {

constexpr uint64_t kDestroyPatience = 5 * kSecond;
// A queue costs the program nothing to wait for, as the device is at work.
constexpr uint64_t kLongestKernel = 100 * kMillisecond, kLongestQueue = 2 * kSecond;

std::atomic<CUcontext> known[64];
std::atomic<bool> is_waiting, is_awaited, are_idle;

bool synchronize_all() {
  calls::Unrecorded ours;
  decltype(&cuCtxSetCurrent) set_current;
  decltype(&cuCtxSynchronize) synchronize;
  bool all = find_symbol(nvidia.driver, "cuCtxSetCurrent", set_current) &&
             find_symbol(nvidia.driver, "cuCtxSynchronize", synchronize);
  for (std::atomic<CUcontext>& each : known) {
    CUcontext context = each;
    if (!all || !context) continue;
    // If this thread was slow to start, the program has gone on, and may have begun a capture.
    all = !set_current(context) && is_awaited && !synchronize();
    if (all) devices::use_current();  // So that it is monitored, even before its first record.
    set_current(nullptr);
  }
  return all;
}

// On a thread of its own, as there is no limit to how long this can take.
void* await_devices(void*) {
  are_idle = synchronize_all();
  is_waiting = false;
  return nullptr;
}

void await_while_getting_on() {
  uint64_t began = now(), last_progress = began, records = buffers::progress().records;
  while (!wait_until([] { return !is_waiting; }, kLongestKernel / 10)) {
    buffers::flush();
    gpu::beat();
    uint64_t before = records;
    if ((records = buffers::progress().records) != before) last_progress = now();
    if (now() - last_progress > kLongestKernel || now() - began > kLongestQueue) return;
  }
}

}  // namespace

void note(CUcontext context) {
  for (std::atomic<CUcontext>& each : known) {
    if (each.load(std::memory_order_relaxed) == context) return;
  }
  for (std::atomic<CUcontext>& each : known) {
    CUcontext none = nullptr;
    if (each.compare_exchange_strong(none, context) || none == context) return;
  }
}

void forget(CUcontext context) {
  for (std::atomic<CUcontext>& each : known) {
    CUcontext its = context;
    each.compare_exchange_strong(its, nullptr);
  }
  wait_until([] { return !is_waiting; }, kDestroyPatience);
}

void restart() {
  for (std::atomic<CUcontext>& each : known) each = nullptr;
}

int contexts() {
  int count = 0;
  for (std::atomic<CUcontext>& each : known) count += each != nullptr;
  return count;
}

bool await() {
  if (is_waiting || calls::is_capturing()) return false;
  are_idle = false;
  is_waiting = is_awaited = true;
  if (!start_thread("warpforge-wait", await_devices, nullptr)) is_waiting = false;
  await_while_getting_on();
  is_awaited = false;
  return are_idle;
}

}  // namespace wf::standstill
