//go:build !linux && !windows

package cli

import (
	"context"
	"errors"
	"log/slog"

	"github.com/spf13/pflag"
)

// nodeCleanup has nothing to clean where no agent runs.
type nodeCleanup struct{}

func (*nodeCleanup) addTo(*pflag.FlagSet) {}

func (*nodeCleanup) run(context.Context, *slog.Logger) error {
	return errors.New("no agent runs on this system: clean up on the nodes, or give --cluster")
}
