// Preloaded into a server. It adds SHIFT_DAYS to the wall clock.
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
  int result = syscall(SYS_clock_gettime, clock, time);
  const char *days = getenv("SHIFT_DAYS");
  if (clock == CLOCK_REALTIME && days) time->tv_sec += atol(days) * 86400;
  return result;
}
