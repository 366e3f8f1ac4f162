package echo

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"
)

// quickTimeout is for requests that may well be lost, and that the caller will repeat.
const quickTimeout = time.Second

// Probe is [Get] for a loop that waits: it gives up after a second.
func Probe(ctx context.Context, from Dialer, network string, to netip.AddrPort) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	return Get(ctx, from, network, to)
}

// Reaches returns nil if a run of probes are all answered, by each of the backends and by no other. Chance alone can
// make it fail, rarely, so call it in a loop that waits.
func Reaches(ctx context.Context, from Dialer, network string, to netip.AddrPort, backends ...string) error {
	seen := map[string]bool{}
	for range 10 + 8*len(backends) {
		answer, err := Probe(ctx, from, network, to)
		if err != nil {
			return err
		}
		if !slices.Contains(backends, answer.Backend) {
			return fmt.Errorf("%s answered, and is not one of %s", answer.Backend, backends)
		}
		seen[answer.Backend] = true
	}
	if len(seen) < len(backends) {
		return fmt.Errorf("of %s, only %s answered", backends, slices.Sorted(maps.Keys(seen)))
	}
	return nil
}

// Probe is [Conn.Ask] for a loop that waits: it gives up after a second.
func (c *Conn) Probe(ctx context.Context) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	return c.Ask(ctx)
}
