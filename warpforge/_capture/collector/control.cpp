#include "control.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "journal.h"
#include "system.h"

namespace wf::control {
namespace {

constexpr uint64_t kLongestPeriod = uint64_t{1} << 60;
// Each window leaks device memory. With lengths that double, a month has ten times the windows of
// the first half hour, and not 1,600 times.
constexpr uint64_t kWindowsOfOneLength = 32;

bool is_owners(int file) {
  struct stat its, folder;
  // As system calls, since glibc has had these functions only from 2.33 on.
  return syscall(SYS_fstat, file, &its) == 0 &&
         syscall(SYS_newfstatat, AT_FDCWD, journal::folder(), &folder, 0) == 0 &&
         S_ISREG(its.st_mode) && its.st_uid == folder.st_uid &&
         !(its.st_mode & (S_IWGRP | S_IWOTH));
}

// The last two numbers may be left out.
bool parse(const char* text, uint64_t (&numbers)[6]) {
  for (uint64_t& number : numbers) {
    const char* first = text;
    for (; *text >= '0' && *text <= '9'; ++text) number = number * 10 + *text - '0';
    if (text == first || text - first > 19) return false;
    if (*text != ' ') return &number >= &numbers[3] && !strcmp(text, "\n");
    ++text;
  }
  return false;
}

// Neighbouring numbers give unrelated ones.
uint64_t scatter(uint64_t number) {
  for (int round = 0; round < 3; ++round) {
    number = (number + 1) * 0x9E3779B97F4A7C15u;
    number ^= number >> 29;
  }
  return number;
}

// A length begins with a whole period of its own, so no period is cut short.
unsigned doublings_at(const Wish& wish, uint64_t wall_time) {
  unsigned doublings = 0;
  uint64_t begins = wish.grows_from;
  for (uint64_t period = wish.period; begins && period < kLongestPeriod / kWindowsOfOneLength;
       period *= 2, ++doublings) {
    if (wish.most_period && 2 * period > wish.most_period) break;
    begins += kWindowsOfOneLength * period;
    begins -= begins % (2 * period);
    if (wall_time < begins) break;
  }
  return doublings;
}

}  // namespace

bool read(Wish& wish) {
  char path[kPathBytes], text[128] = {};
  format(path, sizeof path, "%s/control", journal::folder());
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return true;
  bool counts = is_owners(file), is_read = pread(file, text, sizeof text - 1, 0) > 0;
  close(file);
  uint64_t numbers[6] = {};
  if (!is_read || !parse(text, numbers)) return true;
  auto [serial, paused, window, period, grows_from, most_period] = numbers;
  bool is_sampled = window && window < period && period < kLongestPeriod;
  if (!is_sampled) window = period = 0;
  if (counts) wish = {serial, window, period, paused != 0, grows_from, most_period};
  return counts || !(is_sampled || paused);
}

void answer(uint64_t serial) {
  char path[kPathBytes], draft[kPathBytes], text[32];
  format(path, sizeof path, "%s/steered", journal::own_folder());
  format(draft, sizeof draft, "%s/.steered.tmp", journal::own_folder());
  format(text, sizeof text, "%llu\n", static_cast<unsigned long long>(serial));
  int file = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (file < 0) return;
  bool is_written = write(file, text, strlen(text)) > 0;
  close(file);
  if (!is_written || rename(draft, path) != 0) unlink(draft);
}

Window window_ending_after(const Wish& wish, uint64_t wall_time) {
  for (uint64_t time = wall_time;;) {
    unsigned doublings = doublings_at(wish, time);
    uint64_t length = wish.window << doublings, period = wish.period << doublings;
    uint64_t number = time / period;
    uint64_t start = number * period + scatter(number) % (period - length + 1);
    if (start + length > wall_time) return {start, start + length, length, period};
    time = (number + 1) * period;
  }
}

}  // namespace wf::control
