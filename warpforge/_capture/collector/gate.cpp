#include "gate.h"

#include "system.h"

namespace wf::gate {
namespace {

std::atomic<int> inside, waiting, captures;
std::atomic<bool> propped, deferred;
std::atomic<uint32_t> shut_now;  // Those who wait for it sleep, or hush.h would find them at work.

}  // namespace

void restart() {
  inside = captures = 0;
  propped = deferred = false;
  open();
}

void enter() {
  for (++inside; shut_now; ++inside) {
    ++waiting, --inside;
    sleep_while(shut_now, true);
    --waiting;
  }
}

void leave() { --inside; }

bool shut(uint64_t patience) {
  while (shut_now.exchange(true)) sleep_while(shut_now, true);
  if (!propped && wait_until([] { return inside <= 0; }, patience)) return true;
  open();
  return false;
}

void open() {
  shut_now = false;
  wake_all(shut_now);
}

bool is_unattended() { return !waiting; }

bool prop_open(uint64_t patience) {
  propped = true;
  return wait_until([] { return !shut_now; }, patience);
}

void remove_prop() { propped = false; }
bool is_propped_open() { return propped; }

void on_capture(bool begun) {
  int before = captures;  // One that began before the recording may end in it.
  while ((begun || before) && !captures.compare_exchange_weak(before, before + (begun ? 1 : -1))) {
  }
  // The device may itself be waiting for this thread.
  if (begun) wait_until([] { return !deferred; }, 5 * kSecond);
}

bool is_capturing() { return captures > 0; }

bool defer_captures() {
  deferred = true;
  return deferred = !is_capturing();
}

void allow_captures() { deferred = false; }

}  // namespace wf::gate
