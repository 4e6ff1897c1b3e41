package frameworks

import (
	_ "github.com/caddyserver/certmagic"
	_ "github.com/pressly/goose/v3"
	_ "github.com/tus/tusd/v2/pkg/filestore"
	_ "github.com/tus/tusd/v2/pkg/handler"
)
