// This library, when preloaded, adds an offset to a process's wall clock. The
// offset is a count of nanoseconds in the file that $CLOCK_OFFSET_FILE names.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000LL

static const volatile int64_t *offset;

__attribute__((constructor)) static void map_offset(void) {
	int fd = open(getenv("CLOCK_OFFSET_FILE"), O_RDONLY);
	offset = mmap(NULL, sizeof *offset, PROT_READ, MAP_SHARED, fd, 0);
	if (offset == MAP_FAILED) abort();
	close(fd);
}

// It asks the kernel itself: dlsym would allocate, and allocators read the clock.
int clock_gettime(clockid_t clock, struct timespec *ts) {
	int failed = syscall(SYS_clock_gettime, clock, ts);
	if (!failed && offset && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) {
		int64_t now = ts->tv_sec * SECOND + ts->tv_nsec + *offset;
		*ts = (struct timespec){now / SECOND, now % SECOND};
	}
	return failed;
}

int gettimeofday(struct timeval *tv, void *zone) {
	struct timespec ts;
	clock_gettime(CLOCK_REALTIME, &ts);
	*tv = (struct timeval){ts.tv_sec, ts.tv_nsec / 1000};
	if (zone) *(struct timezone *)zone = (struct timezone){0};
	return 0;
}

time_t time(time_t *out) {
	struct timespec ts;
	clock_gettime(CLOCK_REALTIME, &ts);
	if (out) *out = ts.tv_sec;
	return ts.tv_sec;
}
