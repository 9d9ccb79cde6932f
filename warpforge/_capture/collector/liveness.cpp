#include "liveness.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "system.h"

namespace wf::liveness {
namespace {

constexpr uint64_t kBeatInterval = 10 * kSecond;

SpinLock lock;
char path[kPathBytes];
void* mapping;
std::atomic<uint64_t> next_beat;

void say(int file, const char* text) {
  [[maybe_unused]] ssize_t written = write(file, text, strlen(text));
}

void list_on_host(const char* journal, int slot, const char* boot_id) {
  char entry[kPathBytes];
  format(entry, sizeof entry, "%s/hosts", journal);
  mkdir(entry, 0777);
  format(entry, sizeof entry, "%s/hosts/%s", journal, boot_id);
  mkdir(entry, 0777);
  format(entry, sizeof entry, "%s/hosts/%s/%05d", journal, boot_id, slot);
  int file = open(entry, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (file >= 0) close(file);
}

}  // namespace

// The system drops the lock when the process dies, which is how readers on this host know that it
// has. It is held through a mapping: a descriptor could be closed by the program, or inherited.
void hold(const char* journal, int slot, const char* boot_id) {
  Locked locked(lock);
  format(path, sizeof path, "%s/%05d/alive", journal, slot);
  int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0) return;
  for (int tries = 0; tries < 200 && flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
       ++tries) {
    sleep_for(kMillisecond);
  }
  char stamp[80];
  format(stamp, sizeof stamp, "%s %d\n", boot_id, getpid());
  say(file, stamp);
  void* mapped = mmap(nullptr, kPageBytes, PROT_NONE, MAP_SHARED, file, 0);
  mapping = mapped == MAP_FAILED ? nullptr : mapped;
  if (mapping) madvise(mapping, kPageBytes, MADV_DONTFORK);
  close(file);
  list_on_host(journal, slot, boot_id);
  next_beat = now() + kBeatInterval;
}

void beat() {
  uint64_t due = next_beat, time = now();
  if (time < due || !next_beat.compare_exchange_strong(due, time + kBeatInterval)) return;
  Locked locked(lock, 0);
  if (locked && *path) utimensat(AT_FDCWD, path, nullptr, 0);
}

void release() {
  Locked locked(lock);
  int file = *path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
  if (file >= 0) say(file, "ended\n"), close(file);
  if (mapping) munmap(mapping, kPageBytes);
  mapping = nullptr;
  *path = 0;
}

void abandon() {
  lock.unlock();
  mapping = nullptr;
  *path = 0;
}

}  // namespace wf::liveness
