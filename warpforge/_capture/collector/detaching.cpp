#include "detaching.h"

#include <stdlib.h>

#include "buffers.h"
#include "calls.h"
#include "gate.h"
#include "gpu.h"
#include "parking.h"
#include "replays.h"
#include "salt/hooks.h"
#include "services.h"
#include "standstill.h"
#include "subscription.h"

namespace wf::detaching {
namespace {

// CUPTI makes a stream of its own in each context as it attaches, and never destroys it or gives
// out its handle. That is 0.56 MB of the device's memory each time, so there is a most.
constexpr uint64_t kUsualShutdowns = 400;
uint64_t most_shutdowns;
std::atomic<uint64_t> shutdowns;

constexpr char kCapturing[] = "a graph is being captured";
constexpr char kReplaying[] = "the threads that replay graphs cannot all be held at once";

// Returns why not, if the program and its device have not come to rest.
const char* bring_to_rest(bool& has_graphs) {
  if (replays::are_rewritten() && !parking::stop_replayers()) return kReplaying;
  gate::remove_prop();
  if (!parking::stop_all(standstill::await))
    return calls::is_capturing() ? kCapturing : "the device does not run out of work";
  has_graphs = replays::are_rewritten();
  if (has_graphs && !parking::has_all_replayers()) return kReplaying;
  return lasting_obstacle();
}

// Threads that were outside CUDA are not held, and go on meanwhile.
void shut_down(bool has_graphs) {
  buffers::flush();
  subscription::disable_records();
  buffers::flush_by_force();
  salt::end(0, gpu::beat);
  services::use(nullptr);
  ++shutdowns;
  subscription::disable_callbacks();
  parking::open_gate();
  // A thread may have come to the gate since then, with its first replay.
  if (!subscription::await_entries() || replays::are_spoiled() ||
      (has_graphs && !parking::has_all_replayers())) {
    subscription::unsubscribe();
  } else if (!parking::run(subscription::finalize_here)) {
    subscription::finalize();
  }
}

}  // namespace

void begin() {
  most_shutdowns = 0;
  const char *given = getenv("WARPFORGE_SHUTDOWNS"), *digit = given;
  for (; digit && *digit >= '0' && *digit <= '9' && digit - given < 18; ++digit)
    most_shutdowns = most_shutdowns * 10 + *digit - '0';
  if (digit == given || *digit) most_shutdowns = kUsualShutdowns;
}

const char* lasting_obstacle() {
  if (!subscription::can_finalize()) return "before CUDA 12.6, CUPTI cannot be attached again";
  if (shutdowns >= most_shutdowns) {
    return "each shutdown of CUPTI leaks device memory, and WARPFORGE_SHUTDOWNS allows no more: "
           "without --sample-window, windows grow and need fewer";
  }
  if (calls::device_has_failed()) return "the device has failed";
  // Shutting down keeps launches out while it waits for each device, and a collective's kernel on
  // one may be waiting for its launch on another.
  if (standstill::contexts() > 1) return "the process works in several CUDA contexts";
  return replays::are_spoiled() ? "a traced graph has been replayed unrecorded, and now needs CUPTI"
                                : nullptr;
}

const char* let_go(uint64_t& held_up) {
  held_up = 0;
  if (calls::unreturned().all) return "a call from the last window has not returned";
  if (calls::is_capturing()) return kCapturing;
  bool has_graphs = false;
  const char* why = bring_to_rest(has_graphs);
  if (!why) shut_down(has_graphs);
  held_up = parking::release();
  return why;
}

bool may_finalize(pid_t stopper) {
  return subscription::can_finalize() && subscription::await_entries() && !replays::are_spoiled() &&
         !(replays::are_rewritten() && replays::threads_but(stopper));
}

}  // namespace wf::detaching
