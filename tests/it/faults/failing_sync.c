// Preloaded into a server. While the file that FAILING_SYNC names exists, a sync of any file whose
// path ends in that file's text fails with EIO.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int sync_or_fail(long call, int fd) {
  char ending[64], link[64], path[4096];
  int flag = open(getenv("FAILING_SYNC"), O_RDONLY | O_CLOEXEC);
  if (flag >= 0) {
    ssize_t wanted = read(flag, ending, sizeof ending);
    close(flag);
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, sizeof path);
    if (wanted >= 0 && length >= wanted && memcmp(path + length - wanted, ending, wanted) == 0) {
      errno = EIO;
      return -1;
    }
  }
  return syscall(call, fd);
}

int fsync(int fd) { return sync_or_fail(SYS_fsync, fd); }

int fdatasync(int fd) { return sync_or_fail(SYS_fdatasync, fd); }
