#include "correlations.h"

#include "system.h"

namespace wf::correlations {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

std::atomic<uint64_t> latest_correlation;

constexpr size_t kSkipped = 1 << 18;
std::atomic<uint32_t> skipped[kSkipped];
std::atomic<bool> notes_skipped, has_skipped;

// CUPTI's ids may start again when it does. So the first after that is moved past the last before,
// with room for those that other threads have taken meanwhile.
constexpr uint64_t kCorrelationGap = 1 << 16;
std::atomic<uint64_t> last_correlation;
std::atomic<uint32_t> correlation_shift;
std::atomic<bool> needs_shift;
SpinLock shifting;

// CUPTI does not promise a kernel the id of its launch if calls of ours came in between. So the id
// of the last of those, which is no other launch's, is kept above its distance from the launch's.
constexpr int kDistanceBits = 20;
constexpr size_t kAliases = 1 << 16;
std::atomic<uint64_t> aliases[kAliases];
std::atomic<bool> has_aliases;

void shift_past_the_last(uint32_t correlation) {
  Locked locked(shifting);
  if (!needs_shift) return;
  latest_correlation = last_correlation += kCorrelationGap;
  correlation_shift = static_cast<uint32_t>(last_correlation) - correlation;
  needs_shift = false;
}

}  // namespace

uint64_t unwrap(uint32_t correlation) {
  if (needs_shift) shift_past_the_last(correlation);
  correlation += correlation_shift.load(kRelaxed);
  uint64_t latest = latest_correlation.load(kRelaxed);
  int64_t wide = latest + static_cast<int32_t>(correlation - static_cast<uint32_t>(latest));
  if (!latest || wide < 0) wide = correlation;
  // Only a rough position is needed, so the shared word is seldom written.
  if (!latest || wide > static_cast<int64_t>(latest) + (1 << 20))
    latest_correlation.store(wide, kRelaxed);
  return wide;
}

uint64_t of_record(uint32_t recorded) {
  uint64_t wide = unwrap(recorded);
  if (!has_aliases) return wide;
  uint64_t distance = aliases[wide % kAliases] ^ wide << kDistanceBits;
  return distance >> kDistanceBits ? wide : wide - distance;
}

uint64_t of_journalled(uint32_t correlation) {
  uint64_t wide = unwrap(correlation);
  last_correlation.store(wide, kRelaxed);
  if (was_skipped(correlation)) skipped[correlation % kSkipped].store(0, kRelaxed);
  return wide;
}

void note_alias(uint32_t ours, uint32_t launch) {
  uint32_t distance = ours - launch;
  if (!distance || distance >> kDistanceBits) return;
  uint64_t alias = unwrap(ours);
  aliases[alias % kAliases] = alias << kDistanceBits | distance;
  has_aliases = true;
}

void skip(uint32_t correlation) {
  unwrap(correlation);  // Or a long pause would lose count of how often they have wrapped.
  if (!notes_skipped.load(kRelaxed)) return;
  skipped[correlation % kSkipped].store(correlation, kRelaxed);
  has_skipped.store(true, kRelaxed);
}

void restart(bool is_again) {
  if (!is_again) latest_correlation = last_correlation = correlation_shift = 0;
  needs_shift = is_again;
  if (has_skipped.exchange(false)) {
    for (std::atomic<uint32_t>& each : skipped) each.store(0, kRelaxed);
  }
  if (!has_aliases.exchange(false)) return;
  for (std::atomic<uint64_t>& alias : aliases) alias.store(0, kRelaxed);
}

void drop_skipped(bool on) { notes_skipped = on; }

// An id comes round again after 2^32 calls, so a call that is journalled clears its place.
bool was_skipped(uint32_t correlation) {
  return has_skipped.load(kRelaxed) && correlation &&
         skipped[correlation % kSkipped].load(kRelaxed) == correlation;
}

}  // namespace wf::correlations
