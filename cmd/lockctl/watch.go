package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/locker/locker"
)

type watchCommand struct {
	JSON bool   `help:"Print a JSON object on each line."`
	Key  string `arg:"" help:"The lock's name."`
}

func (*watchCommand) Help() string {
	return `It prints the lock's state, and then each change until it is interrupted. Changes that come close together may be shown as one.`
}

func (c *watchCommand) Run(server *serverFlags) error {
	locks, err := server.connectFor(c.Key)
	if err != nil {
		return err
	}
	defer locks.Close()

	answered := false // until then, a failure is more likely a wrong address than an outage
	for info, err := range locks.Watch(context.Background(), c.Key) {
		switch {
		case err == nil:
			answered = true
			if err := c.print(time.Now(), info); err != nil {
				return err
			}
		case answered && errors.Is(err, locker.ErrUnavailable):
			say("still watching: " + explain(err))
		default:
			return err
		}
	}
	return nil
}

func (c *watchCommand) print(now time.Time, info locker.Info) error {
	if c.JSON {
		r := newRecord(&lockInfo{Info: info})
		r.Time = now
		return printJSONLine(r)
	}
	start := now.Format("2006-01-02T15:04:05.000Z07:00") + "  " + describeKind(info)
	if len(info.Holders) == 0 {
		return write([]byte(start + "\n"))
	}
	var text []byte
	for _, h := range info.Holders {
		text = fmt.Appendf(text, "%s  %d  %s\n", start, h.Fence, describeHolder(h))
	}
	return write(text)
}
