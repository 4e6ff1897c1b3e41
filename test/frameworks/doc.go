// Package frameworks runs the manual's glue against real certmagic, goose and tusd.
package frameworks
