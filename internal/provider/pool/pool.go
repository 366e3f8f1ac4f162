// Package pool is the provider that gives Services addresses from AddressPools,
// for the agents to announce and forward. It also keeps the pools' status and
// their PoolRecords.
package pool

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"fairlead.dev/fairlead/internal/ipam"
	"fairlead.dev/fairlead/internal/model"
	"fairlead.dev/fairlead/internal/provider"
)

// ReasonIPModeForced warns that a Service asks for Proxy and cannot have it.
const ReasonIPModeForced model.Reason = "IPModeForced"

// Definition describes the provider.
func Definition() provider.Definition {
	return provider.Definition{Name: model.ProviderPool, New: start}
}

type poolProvider struct {
	env provider.Env
	// recordsDue and statusDue wake the two loops.
	recordsDue, statusDue signal
	// observed is closed once the allocator has the Services. The loops wait for it.
	observed chan struct{}
	// reading is held while the pools are being read and recorded.
	reading sync.RWMutex

	// mu is taken after the State's lock, never before.
	mu        sync.Mutex
	allocator *ipam.Allocator
	catalog   catalog
	// unstaffed says why a pool's addresses have no agent to serve them.
	unstaffed map[*model.Pool]model.Problem
}

func start(ctx context.Context, env provider.Env) (provider.Provider, error) {
	p := &poolProvider{env: env, recordsDue: newSignal(), statusDue: newSignal(), observed: make(chan struct{})}
	if err := p.watch(ctx); err != nil {
		return nil, err
	}
	var err error
	if p.catalog, err = p.record(ctx); p.catalog.pools == nil {
		return nil, fmt.Errorf("reading the pools: %w", err)
	}
	if err := env.Metrics.Register(usageCollector{p}); err != nil {
		return nil, fmt.Errorf("registering the pools' metrics: %w", err)
	}
	return p, p.addLoops()
}

// Observe keeps the allocator in step with the cluster.
func (p *poolProvider) Observe(state *provider.State, change provider.Change) []model.Key {
	p.mu.Lock()
	defer p.mu.Unlock()

	first := p.allocator == nil
	if first {
		p.allocator = ipam.New()
		change.Pools = p.catalog.pools
		close(p.observed)
		p.recordsDue.raise()
	}
	keys := p.allocator.Apply(change.Objects)
	if first || len(change.Nodes)+len(change.Reports) > 0 {
		if p.checkStaffing(state) {
			keys = state.ServicesOf(model.ProviderPool)
		}
	}
	if first || len(change.Nodes)+len(change.Services) > 0 {
		p.statusDue.raise()
	}
	return keys
}

// adopt makes a catalog the one that addresses are granted from.
func (p *poolProvider) adopt(next catalog) {
	p.env.Read(func(state *provider.State) {
		p.mu.Lock()
		defer p.mu.Unlock()

		defer p.statusDue.raise()
		if next.samePools(p.catalog) {
			next.pools = p.catalog.pools
			p.catalog = next
			return
		}
		p.catalog = next
		p.allocator.Apply(model.Objects{Pools: next.pools})
		p.checkStaffing(state)
		// A pool's terms matter to Services whose addresses stay the same, too.
		for _, key := range state.ServicesOf(model.ProviderPool) {
			p.env.Enqueue(key)
		}
	})
}

// Ensure reports the allocator's decision, and whether it can be served.
func (p *poolProvider) Ensure(_ context.Context, service *provider.Service) (status provider.Status, err error) {
	p.awaitPools(service.Key)
	p.env.Read(func(state *provider.State) {
		p.mu.Lock()
		defer p.mu.Unlock()

		decision, current := p.allocator.Decision(service.Service)
		if !current {
			err = provider.ErrStale
			return
		}
		status = p.describe(state, service.Service, decision)
	})
	return status, err
}

// awaitPools spares a Service that was applied together with its pool a
// warning that would last only until the pool is recorded.
func (p *poolProvider) awaitPools(key model.Key) {
	p.mu.Lock()
	waiting := p.allocator.Waiting(key)
	p.mu.Unlock()
	if waiting {
		p.reading.RLock()
		defer p.reading.RUnlock()
	}
}

func (p *poolProvider) describe(state *provider.State, service *model.Service, decision ipam.Decision) provider.Status {
	status := provider.Status{Faults: slices.Clone(decision.Faults), PoolPending: decision.PoolPending}
	var served []netip.Addr
	for _, addr := range decision.Addrs {
		pool := p.allocator.PoolOf(addr)
		if pool == nil {
			status.Ingress = append(status.Ingress, model.Ingress{Addr: addr})
			continue
		}
		served = append(served, addr)

		mode := service.IPMode(model.IPModeProxy)
		if pool.Forwarding == model.KubeProxy {
			mode = model.IPModeVIP
		}
		if service.IPMode(mode) != mode {
			status.Warn(model.Problemf(ReasonIPModeForced, "ipMode stays VIP because kube-proxy forwards for pool %q; remove the ip-mode label, or change the pool's forwarding", pool.Name))
		}
		if problem, ok := p.unstaffed[pool]; ok {
			status.Fail(problem)
		}
		status.Ingress = append(status.Ingress, model.Ingress{Addr: addr, Mode: mode})
	}
	status.Unmanaged = len(served) == 0 && len(decision.Addrs) > 0
	status.Faults = append(status.Faults, provider.BackendFaults(state, service, served)...)
	return status
}

// Holds is never true: an address is free once it has left the Service's status.
func (*poolProvider) Holds(*provider.Service) bool { return false }

// Remove has nothing to do.
func (*poolProvider) Remove(context.Context, *provider.Service) error { return nil }
