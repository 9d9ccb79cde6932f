// Preloaded, it puts a process on the host $HOST_DOUBLE, a number: that has its own name, boot id
// and file locks, as with Lustre's `localflock`.
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

namespace {

int host() { return atoi(getenv("HOST_DOUBLE") ?: "0"); }

int open_here(const char* path, int flags, va_list rest) {
  if (strcmp(path, "/proc/sys/kernel/random/boot_id")) {
    return syscall(SYS_openat, AT_FDCWD, path, flags, va_arg(rest, int));
  }
  int file = memfd_create("boot_id", MFD_CLOEXEC);
  dprintf(file, "00000000-0000-0000-0000-%012d\n", host());
  lseek(file, 0, SEEK_SET);
  return file;
}

}  // namespace

extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  int file = open_here(path, flags, rest);
  va_end(rest);
  return file;
}
int open64(const char*, int, ...) __attribute__((alias("open")));

int gethostname(char* name, size_t size) { return snprintf(name, size, "node%d", host()), 0; }

int uname(utsname* names) {
  return syscall(SYS_uname, names) ?: gethostname(names->nodename, sizeof names->nodename);
}

// Such a lock belongs to the open file, as flock's does. Each host locks a byte of its own.
int flock(int file, int how) {
  struct flock range = {};
  range.l_type = how & LOCK_UN ? F_UNLCK : how & LOCK_SH ? F_RDLCK : F_WRLCK;
  range.l_start = host();
  range.l_len = 1;
  return fcntl(file, how & LOCK_NB ? F_OFD_SETLK : F_OFD_SETLKW, &range);
}
}
