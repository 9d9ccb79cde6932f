#include "journal.h"

#include <errno.h>
#include <unistd.h>

#include "claims.h"
#include "liveness.h"
#include "segment.h"
#include "standing.h"

namespace wf::journal {
namespace {

constexpr int kMostWriters = 1 << 15;
constexpr size_t kSmallestSegment = 64 * 1024;
constexpr size_t kLargestUsualSegment = 4 * 1024 * 1024;
constexpr size_t kLargestTexts = 64 * 1024 * 1024;
constexpr uint64_t kLongestSegmentAge = 30 * kSecond;

// `events` guards all that an append touches. `files` guards the making of segments, which is slow;
// it is taken second, or alone.
SpinLock events, files;

Segment* current;
Segment* sealed_later;  // Full, and waiting for tend() to seal it.
StandingEvents standing;
uint64_t current_since, last_anchor, retry_at;
int64_t dropped;
bool tended_ahead;

Segment* spare;
uint32_t next_number;
bool accepting;  // Written under both locks.

SegmentEvent identity;
uint64_t usual_bytes, segment_age;  // A ring asks for less than the most.
char journal_folder[kPathBytes], writer_folder[kPathBytes], boot[40];

// The first process of the trace to meet a disk error removes a marker file, and only it speaks.
void warn_of_disk(const char* trace_part, int error) {
  char marker[kPathBytes], message[900];
  format(marker, sizeof marker, "%s/unwarned", journal_folder);
  if (unlink(marker) != 0 && errno == ENOENT && access(journal_folder, F_OK) == 0) return;
  format(message, sizeof message,
         "cannot write to %.600s (%s); the program runs on, unrecorded until that mends",
         trace_part, strerror(error));
  warn(message);
}

// With `files` held. A nearly full disk may still have room for a smaller segment.
Segment* make_segment(size_t wanted, size_t least, bool prefault) {
  for (size_t size = wanted > least ? wanted : least;; size /= 4) {
    if (size < least) size = least;
    if (Segment* segment = Segment::create(writer_folder, next_number, size, identity, prefault)) {
      ++next_number;
      return segment;
    }
    if (size == least) return nullptr;
  }
}

void write_anchor(uint64_t time) {
  AnchorEvent anchor{time, static_cast<int64_t>(read_clock(CLOCK_REALTIME)), identity.epoch_offset};
  current->append(AnchorEvent::kKind, &anchor, sizeof anchor, nullptr, false);
  last_anchor = time;
}

void write_loss(const char* reason, int64_t count, const char* detail) {
  LossEvent loss{now(), count, 0, 0};
  const Text texts[] = {reason, detail};
  current->append(LossEvent::kKind, &loss, sizeof loss, texts, true);
}

void report_dropped() {
  if (dropped)
    write_loss("dropped_events", dropped, "events were thrown away, as the journal had no room");
  dropped = 0;
}

// With `events` held. Moves on to a segment that has room for `needed` more bytes.
bool rotate(size_t needed) {
  uint64_t time = now();
  if (time < retry_at) return false;
  size_t least = kSmallestSegment + 2 * (needed + standing.bytes());
  Segment* next;
  int error = 0;
  {
    Locked lock(files);
    if (spare && spare->size() < least) {
      next_number = spare->number();
      spare->discard();
      spare = nullptr;
    }
    // A process that only opens a few spans should not leave megabytes behind.
    size_t wanted = current ? current->size() * 4 : kSmallestSegment;
    next = spare ? spare : make_segment(wanted < usual_bytes ? wanted : usual_bytes, least, false);
    error = errno;
    spare = nullptr;
  }
  if (!next) {
    if (!retry_at) {
      if (current) write_loss("disk_error", kUnknownCount, strerror(error));
      warn_of_disk(writer_folder, error);
    }
    retry_at = time + kSecond / 4;
    return false;
  }
  if (sealed_later) sealed_later->seal();
  sealed_later = tended_ahead ? current : nullptr;
  if (current && !tended_ahead) current->seal();
  current = next;
  current_since = time;
  retry_at = 0;
  write_anchor(time);
  standing.for_each([](const StandingEvents::Entry& entry) {
    current->append(entry.kind, entry.record, entry.size, entry.texts, false);
  });
  report_dropped();
  return true;
}

// With `events` held.
void write(uint16_t kind, const void* record, size_t size, const Text* texts) {
  if (current->append(kind, record, size, texts, false)) return;
  size_t needed = 0;
  for (int text = 0; text < kTextFields[kind].count; ++text) needed += texts[text].size;
  if (needed < kLargestTexts) rotate(needed);
  bool urgent = kind == EndEvent::kKind || kind == WindowEndEvent::kKind;
  if (!current->append(kind, record, size, texts, urgent)) ++dropped;
}

uint64_t agreed_within(const char* key, int64_t least, int64_t most) {
  int64_t value;
  return !agreed_value(journal_folder, key, value) || value > most ? most
         : value < least                                           ? least
                                                                   : value;
}

void choose_identity() {
  char random[17] = {};
  if (read_file("/dev/urandom", random, sizeof random) < 16) {
    uint64_t fallback[] = {read_clock(CLOCK_REALTIME),
                           now() << 22 | static_cast<uint64_t>(getpid())};
    memcpy(random, fallback, sizeof fallback);
  }
  identity = {};
  memcpy(&identity.writer_high, random, 8);
  memcpy(&identity.writer_low, random + 8, 8);
  identity.format = kFormat;
  if (!read_file("/proc/sys/kernel/random/boot_id", boot, 37)) gethostname(boot, 36);
  char key[64];
  format(key, sizeof key, "clock-%s", boot);
  identity.epoch_offset = static_cast<int64_t>(read_clock(CLOCK_REALTIME) - now());
  propose_value(journal_folder, key, identity.epoch_offset);
}

}  // namespace

bool open(const char* trace) {
  Locked lock(events);
  format(journal_folder, kPathBytes, "%s/journal", trace);
  int slot = claim_number(journal_folder, kMostWriters);
  if (slot < 0) {
    warn_of_disk(journal_folder, errno);
    return false;
  }
  format(writer_folder, kPathBytes, "%s/%05d", journal_folder, slot);
  {
    Locked making(files);
    choose_identity();
    usual_bytes = agreed_within("segment-bytes", 2 * kSmallestSegment, kLargestUsualSegment);
    usual_bytes -= usual_bytes % kSmallestSegment;
    segment_age = agreed_within("segment-age-ns", kSecond / 10, kLongestSegmentAge);
    next_number = 0;
    accepting = true;
  }
  liveness::hold(journal_folder, slot, boot);
  retry_at = dropped = 0;
  if (rotate(0)) return true;
  liveness::release();
  return false;
}

void close() {
  Locked lock(events);
  if (!lock || !current) return;
  report_dropped();
  {
    Locked making(files);
    if (spare) spare->discard();
    spare = nullptr;
    accepting = false;
    if (sealed_later) sealed_later->seal();
  }
  current->seal();
  current = sealed_later = nullptr;
  tended_ahead = false;
  standing.clear();
  liveness::release();
}

void abandon() {
  events.unlock();
  files.unlock();
  current = sealed_later = spare = nullptr;
  tended_ahead = accepting = false;
  standing.abandon();
  liveness::abandon();
}

void append_record(uint16_t kind, const void* record, size_t size, const Text* texts) {
  Locked lock(events);
  if (lock && current) write(kind, record, size, texts);
}

void stand_record(uint64_t key, uint16_t kind, const void* record, size_t size, const Text* texts) {
  Locked lock(events);
  if (!lock || !current) return;
  write(kind, record, size, texts);
  standing.put(key, kind, record, size, texts);
}

void retire_record(uint64_t key, uint16_t standing_kind, uint16_t kind, const void* record,
                   size_t size, const Text* texts) {
  Locked lock(events);
  if (!lock || !current) return;
  write(kind, record, size, texts);
  standing.remove(key, standing_kind);
}

void lose(const char* reason, int64_t count, const char* detail) {
  append(LossEvent{now(), count, 0, 0}, reason, detail);
}

void lose_aloud(const char* reason, const char* detail) {
  lose(reason, kUnknownCount, detail);
  warn(detail);
}

void tend(bool ahead) {
  Segment* full;
  bool disk_works;
  {
    Locked lock(events);
    if (!lock || !current) return;
    uint64_t time = now();
    tended_ahead |= ahead;
    if (time - current_since > segment_age || retry_at) rotate(0);
    if (time - last_anchor > kSecond) write_anchor(time);
    full = sealed_later;
    sealed_later = nullptr;
    disk_works = !retry_at;
    files.lock();  // Before `events` goes, so that close() waits for the seal below.
  }
  if (full) full->seal();
  if (ahead && accepting && disk_works && !spare)
    spare = make_segment(usual_bytes, kSmallestSegment * 2, true);
  files.unlock();
  liveness::beat();
}

bool is_interrupted() { return events.is_mine() || files.is_mine(); }

const char* folder() { return journal_folder; }
const char* own_folder() { return writer_folder; }
const char* boot_id() { return boot; }

}  // namespace wf::journal
