#include "watches.h"

#include "buffers.h"
#include "journal.h"
#include "system.h"

namespace wf {
namespace {

constexpr uint64_t kStall = 120 * kMillisecond;
constexpr uint64_t kLaunchesOfProgress = 4096;  // Several times what a blocked stream will queue.
constexpr uint64_t kRoundsOfProgress = 3;

}  // namespace

void TheftWatch::check(uint64_t grace) {
  // With no buffer out, any launch that begins has to ask us for one.
  uint64_t launched = calls::last_launched();
  buffers::Progress progress = buffers::progress();
  if (progress.held || progress.requests + progress.records != traffic_) {
    traffic_ = progress.requests + progress.records;
    accounted_for_ = calls::last_entered();
    since_ = 0;
  } else if (launched > accounted_for_ && !reported_) {
    if (!since_) since_ = now();
    reported_ = now() - since_ >= grace;
    if (reported_) {
      journal::lose_aloud(
          "cupti_conflict",
          "another profiler has taken over CUPTI, so kernels are not being recorded");
    }
  }
}

void StallWatch::check() {
  buffers::Progress progress = buffers::progress();
  calls::Tally tally = calls::tally();
  if (!progress.held || progress.records != records_ || !since_) {
    records_ = progress.records;
    since_ = progress.held ? now() : 0;
    at_start_ = tally;
    forced_ = false;
    return;
  }
  bool getting_on = tally.launches - at_start_.launches > kLaunchesOfProgress ||
                    tally.rounds - at_start_.rounds >= kRoundsOfProgress;
  if (!may_force_ || forced_ || !getting_on || now() - since_ < kStall) return;
  buffers::flush_past_stall();
  forced_ = true;
  records_ = buffers::progress().records;
  LogEvent event{};
  event.time = now();
  event.source = Source::kCollector;
  event.level = Level::kWarning;
  journal::append(
      event,
      "a long kernel was holding back the records of other streams, so they were flushed by force; "
      "work that was in flight has no times (WARPFORGE_FORCE_FLUSH=0 prevents this)",
      Text());
}

}  // namespace wf
