// This library, when preloaded, makes a Redis server seem to have run for an hour.
// The server notes when it started by time(), which is an hour behind for as long
// as the file that $STARTING_FILE names exists.
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

time_t time(time_t *out) {
	static int started;
	started = started || access(getenv("STARTING_FILE"), F_OK) != 0;
	struct timespec ts;
	clock_gettime(CLOCK_REALTIME, &ts);
	time_t now = ts.tv_sec - (started ? 0 : 3600);
	if (out) *out = now;
	return now;
}
