package lockprom_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/contrib/lockprom"
)

func Example() {
	groupOf := func(key string) string { // "lock:stock:1" is in the group "stock"
		group, _, _ := strings.Cut(strings.TrimPrefix(key, "lock:"), ":")
		return group
	}
	reg := prometheus.NewRegistry()
	hook, err := lockprom.New(reg, lockprom.WithGroups(groupOf, "stock", "report"))
	if err != nil {
		log.Panic(err)
	}
	locks := locker.New(memory.New(), locker.WithHook(hook))
	defer locks.Close()

	lock, err := locks.LockAll(context.Background(), []string{"lock:stock:1", "lock:stock:2", "lock:user:7"})
	if err != nil {
		log.Panic(err)
	}
	families, err := reg.Gather() // promhttp.HandlerFor serves these
	if err := errors.Join(err, lock.Unlock()); err != nil {
		log.Panic(err)
	}
	for _, family := range families {
		if family.GetName() == "lock_held" {
			for _, m := range family.GetMetric() {
				fmt.Println(m.GetLabel()[0].GetValue(), m.GetGauge().GetValue())
			}
		}
	}
	// Output:
	// other 1
	// report 0
	// stock 2
}
