// Lockctl runs a command under a lock that a whole fleet shares, and shows and
// breaks such locks. It is flock(1) with Redis, PostgreSQL or MySQL in place of a file:
//
//	lockctl run --redis redis://db:6379 --no-wait lock:backup -- ./backup.sh
//
// See "lockctl --help", or docs/lockctl.md.
package main

import (
	"errors"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"

	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/cmd/lockctl/internal/job"
)

const description = `Run a command under a lock that all your machines share, and show and break such locks.

Examples:

	export REDIS_URL=redis://db:6379 LOCKCTL_PASSWORD_FILE=/etc/lockctl/password
	lockctl run lock:migrate -- ./migrate up
	lockctl run --no-wait --min-hold 5m lock:backup -- ./backup.sh
	lockctl list --waiters 'lock:*'
	lockctl inspect --json lock:backup
	lockctl break --fence 1798227012408113 lock:backup
	lockctl doctor
	lockctl list --cluster --redis node1:7000,node2:7000
	lockctl list --sentinel mymaster --redis s1,s2,s3
	lockctl run --quorum --redis a,b,c lock:deploy -- ./deploy.sh
	lockctl migrate --postgres postgres://app@db/shop
	lockctl run --mysql mysql://app@db/shop lock:report -- ./report.sh

Exit status:

	the command's own, or 128+n after signal n
	64   wrong usage
	69   the store is unreachable, or refuses
	70   the lock was lost, or reached --max-hold
	74   the output could not be written
	75   the lock is busy
	78   doctor found the deployment unsafe
	126  the command cannot be run
	127  no such command`

// commandLine is the grammar that kong parses.
type commandLine struct {
	Server  serverFlags      `embed:"" group:"Server:"`
	Version kong.VersionFlag `short:"V" help:"Print lockctl's version."`

	Run     runCommand     `cmd:"" help:"Run a command while holding a lock."`
	Inspect inspectCommand `cmd:"" help:"Show who holds a lock."`
	List    listCommand    `cmd:"" help:"Show the locks that are held and who waits for them, or the records of --once."`
	Break   breakCommand   `cmd:"" help:"Free a lock that someone else holds."`
	Watch   watchCommand   `cmd:"" help:"Show each change of a lock's holders."`
	Forget  forgetCommand  `cmd:"" help:"Let a command that ran with --once run again."`
	Doctor  doctorCommand  `cmd:"" help:"Check that the deployment is safe for locks."`
	Migrate migrateCommand `cmd:"" help:"Create the schema for locks in PostgreSQL or MySQL, or bring it up to date."`
}

func main() {
	job.ServeAsKeeper()
	logging.Disable() // standard error belongs to the command
	err := execute(os.Args[1:])
	if text := explain(err); text != "" {
		say(text)
	}
	if end, ok := errors.AsType[*exit.Error](err); ok && end.Signal == os.Interrupt {
		job.DieOfInterrupt()
	}
	os.Exit(exit.Code(err))
}

func execute(args []string) error {
	if len(args) > 0 && args[0] == "help" {
		args = append([]string{"--help"}, args[1:]...)
	}
	var line commandLine
	parser := kong.Must(&line, kong.Name("lockctl"), kong.Description(description), kong.Help(printHelp),
		kong.Vars{"version": "lockctl " + version()}, verbatimStrings(), fromEnvironment())
	selected, err := parser.Parse(args)
	if err != nil {
		return usagef("%s; see lockctl --help", hideArguments(err.Error(), slices.Concat(args, os.Environ())))
	}
	return line.Server.diagnose(selected.Run(&line.Server))
}

// version returns that of the module that lockctl was built from.
func version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}

// printHelp puts the flags of run before its command, since those after it are the command's.
func printHelp(options kong.HelpOptions, ctx *kong.Context) error {
	var text strings.Builder
	ctx.Stdout = &text
	if err := kong.DefaultHelpPrinter(options, ctx); err != nil {
		return err
	}
	return write([]byte(strings.ReplaceAll(text.String(), "<key> [<command> ...] [flags]", "[flags] <key> [--] <command> ...")))
}
