package sqlstore

import "github.com/locker/locker/internal/testkit/testproc"

var roles = testproc.Roles{}
