#include "claims.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "system.h"

namespace wf {

constexpr int kMostDoublings = 13;

int claim_number(const char* folder, int limit) {
  char path[kPathBytes];
  auto path_of = [&](int number) {
    format(path, sizeof path, "%s/%05d", folder, number);
    return path;
  };
  auto is_taken = [&](int number) { return access(path_of(number), F_OK) == 0; };
  for (int number = 0, lost = 0;; ++number) {
    // Numbers are taken in order, so a few looks find where they end.
    int stride = 1;
    for (; is_taken(number + stride - 1); stride *= 2) number += stride;
    while (stride /= 2) number += is_taken(number + stride - 1) ? stride : 0;
    if (number >= limit) break;
    if (mkdir(path_of(number), 0777) == 0) return number;
    if (errno != EEXIST) return -1;
    // Ranks that start together all want the same one, and only one gets it each round.
    if (lost < kMostDoublings) ++lost;
    sleep_for((now() * 0x9E3779B97F4A7C15u >> 20) % (kMillisecond / 2 << lost));
  }
  errno = EMLINK;
  return -1;
}

bool agreed_value(const char* journal, const char* key, int64_t& value) {
  char path[kPathBytes], digits[32];
  format(path, sizeof path, "%s/agreed/%s", journal, key);
  // The winner writes just after it creates; the newline says that it has.
  for (int tries = 0; tries < 200 && access(path, F_OK) == 0; ++tries) {
    size_t length = read_file(path, digits, sizeof digits);
    if (length && digits[length - 1] == '\n') {
      uint64_t magnitude = 0;
      bool negative = digits[0] == '-';
      for (size_t at = negative; at + 1 < length; ++at)
        magnitude = magnitude * 10 + (digits[at] - '0');
      value = static_cast<int64_t>(negative ? 0 - magnitude : magnitude);
      return true;
    }
    sleep_for(kMillisecond);
  }
  return false;
}

bool propose_value(const char* journal, const char* key, int64_t& value) {
  char path[kPathBytes], digits[32];
  format(path, sizeof path, "%s/agreed/%s", journal, key);
  int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file < 0) return !agreed_value(journal, key, value);
  format(digits, sizeof digits, "%lld\n", static_cast<long long>(value));
  if (write(file, digits, strlen(digits)) < 0) unlink(path);
  close(file);
  return true;
}

}  // namespace wf
