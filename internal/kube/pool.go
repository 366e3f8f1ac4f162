package kube

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"
	"k8s.io/utils/ptr"

	v1 "fairlead.dev/fairlead/api/v1"
	"fairlead.dev/fairlead/internal/model"
)

// The reasons for which a pool is refused.
const (
	ReasonInvalidPool model.Reason = "InvalidPool"
	ReasonPoolOverlap model.Reason = "PoolOverlap"
)

// Pools returns every pool whose terms may apply, in the order that
// [model.Objects] asks for and never nil: the accepted pools, oldest first, and
// then the retired ones. It also says why each other pool was refused.
func Pools(objects []*v1.AddressPool, records []*v1.PoolRecord) (pools []*model.Pool, refused map[string]model.Problem) {
	pools, refused = []*model.Pool{}, map[string]model.Problem{}
	for _, object := range oldestFirst(objects, records) {
		pool, err := Pool(object.Name, &object.Spec)
		if err != nil {
			refused[object.Name] = model.Problemf(ReasonInvalidPool, "%v; correct the pool", err)
			continue
		}
		if older, shared := firstOverlap(pools, pool); older != nil {
			refused[object.Name] = model.Problemf(ReasonPoolOverlap, "%s is also in the older pool %q; take it out of one of them", FormatRange(shared), older.Name)
			continue
		}
		pool.Created = object.CreationTimestamp.UTC()
		pools = append(pools, pool)
	}
	return append(pools, retiredPools(pools, records)...), refused
}

// oldestFirst breaks a tie in favour of the pool that was accepted before,
// because creation times are in whole seconds.
func oldestFirst(objects []*v1.AddressPool, records []*v1.PoolRecord) []*v1.AddressPool {
	accepted := map[string]int{}
	for _, record := range records {
		if record.Accepted != nil {
			accepted[record.Name] = 1
		}
	}
	return slices.SortedFunc(slices.Values(objects), func(a, b *v1.AddressPool) int {
		return cmp.Or(
			a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
			cmp.Compare(accepted[b.Name], accepted[a.Name]),
			cmp.Compare(a.Name, b.Name),
		)
	})
}

// retiredPools returns what the records hold beyond the accepted pools. A
// record's Accepted counts too: the controller may not have seen the edit yet.
func retiredPools(accepted []*model.Pool, records []*v1.PoolRecord) []*model.Pool {
	covered := model.RangesOf(accepted...)
	var recent, earlier []*model.Pool
	retire := func(list []*model.Pool, name string, spec *v1.AddressPoolSpec) []*model.Pool {
		pool, err := Pool(name, spec)
		if err != nil || !slices.ContainsFunc(pool.Ranges, func(r netipx.IPRange) bool { return !covered.ContainsRange(r) }) {
			return list
		}
		pool.Retired = true
		return append(list, pool)
	}
	byName := func(a, b *v1.PoolRecord) int { return cmp.Compare(a.Name, b.Name) }
	for _, record := range slices.SortedFunc(slices.Values(records), byName) {
		if record.Accepted != nil {
			recent = retire(recent, record.Name, record.Accepted)
		}
		for i := range record.Retired {
			earlier = retire(earlier, record.Name, &record.Retired[i])
		}
	}
	return append(recent, earlier...)
}

func firstOverlap(pools []*model.Pool, pool *model.Pool) (*model.Pool, netipx.IPRange) {
	own := model.RangesOf(pool)
	for _, other := range pools {
		if !slices.ContainsFunc(other.Ranges, own.OverlapsRange) {
			continue
		}
		var shared netipx.IPSetBuilder
		shared.AddSet(own)
		shared.Intersect(model.RangesOf(other))
		set, _ := shared.IPSet() // Valid sets cannot fail.
		return other, set.Ranges()[0]
	}
	return nil, netipx.IPRange{}
}

// FormatRange writes a range in the shortest form that [ParseRange] reads.
func FormatRange(r netipx.IPRange) string {
	if r.From() == r.To() {
		return r.From().String()
	}
	if prefix, ok := r.Prefix(); ok {
		return prefix.String()
	}
	return r.String()
}

// Pool converts one pool's spec, with no regard to other pools.
func Pool(name string, spec *v1.AddressPoolSpec) (*model.Pool, error) {
	pool := &model.Pool{
		Name:       name,
		Priority:   spec.Priority,
		OnRequest:  !ptr.Deref(spec.AutoAssign, true),
		AvoidEdges: spec.AvoidBuggyIPs,
		L2:         len(spec.Announce) == 0,
		Interfaces: spec.Interfaces,
		Forwarding: model.Forwarding(cmp.Or(spec.Forwarding, v1.ForwardingDSR)),
	}
	if !slices.Contains([]model.Forwarding{model.DSR, model.NAT, model.KubeProxy}, pool.Forwarding) {
		return nil, fmt.Errorf("spec.forwarding: %s is not DSR, NAT or KubeProxy", quote(string(spec.Forwarding)))
	}
	for _, way := range spec.Announce {
		switch way {
		case v1.AnnounceL2:
			pool.L2 = true
		case v1.AnnounceBGP:
			pool.BGP = true
		default:
			return nil, fmt.Errorf("spec.announce: %s is not L2 or BGP", quote(string(way)))
		}
	}
	for i, text := range spec.NATSources {
		prefix, err := ParsePrefix(text)
		if err != nil {
			return nil, fmt.Errorf("spec.natSources[%d]: %w", i, err)
		}
		pool.NATSources = append(pool.NATSources, prefix)
	}

	var err error
	if pool.Ranges, err = poolRanges(spec.Addresses); err != nil {
		return nil, err
	}
	if pool.BGPTerms, err = bgpTerms(spec.BGP); err != nil {
		return nil, err
	}
	if pool.Namespaces, err = Selectors("spec.namespaceSelectors", spec.NamespaceSelectors); err != nil {
		return nil, err
	}
	if pool.Services, err = Selectors("spec.serviceSelectors", spec.ServiceSelectors); err != nil {
		return nil, err
	}
	if pool.Nodes, err = Selectors("spec.nodeSelectors", spec.NodeSelectors); err != nil {
		return nil, err
	}
	return pool, nil
}

// unusable holds the addresses that no client could reach a Service on.
var unusable = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("127.0.0.0/8"),
	netip.MustParsePrefix("224.0.0.0/4"),
	netip.MustParsePrefix("255.255.255.255/32"),
	netip.MustParsePrefix("::/127"),
	netip.MustParsePrefix("::ffff:0:0/96"),
	netip.MustParsePrefix("fe80::/10"),
	netip.MustParsePrefix("ff00::/8"),
}

func poolRanges(texts []string) ([]netipx.IPRange, error) {
	if len(texts) == 0 {
		return nil, errors.New("spec.addresses is empty")
	}
	var builder netipx.IPSetBuilder
	for i, text := range texts {
		r, err := ParseRange(text)
		if err != nil {
			return nil, fmt.Errorf("spec.addresses[%d]: %w", i, err)
		}
		for _, prefix := range unusable {
			if r.Overlaps(netipx.RangeOfPrefix(prefix)) {
				return nil, fmt.Errorf("spec.addresses[%d]: %s reaches into %s, where no Service can be", i, quote(text), prefix)
			}
		}
		builder.AddRange(r)
	}
	set, err := builder.IPSet()
	if err != nil {
		return nil, fmt.Errorf("spec.addresses: %w", err)
	}
	return set.Ranges(), nil
}
