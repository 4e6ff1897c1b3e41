package promises

import (
	"flag"
	"log"
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/locker/locker/internal/testkit/testproc"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis would report each fault that a test makes
	testproc.Main(roles)

	// The tests mostly wait for leases, so the number of cores is too low a
	// default. The command line is parsed later, and overrides this.
	if err := flag.Set("test.parallel", "32"); err != nil {
		log.Fatal(err)
	}
	goleak.VerifyTestMain(m)
}
