package placement_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"fairlead.dev/fairlead/internal/model"
	"fairlead.dev/fairlead/internal/placement"
)

// electorate is nodes n0, n1 and so on, all on 10.0.0.0/16.
type electorate struct {
	nodes map[string]*model.Node
	peers map[string]model.Peer
}

func newElectorate(size int) electorate {
	e := electorate{map[string]*model.Node{}, map[string]model.Peer{}}
	for i := range size {
		name := fmt.Sprint("n", i)
		e.nodes[name] = &model.Node{Name: name, Labels: map[string]string{"edge": "yes"}}
		e.peers[name] = model.Peer{Health: model.Alive, Profile: model.Profile{Programmed: true, Steers: true, Links: []model.Link{{
			Name: "eth0", MAC: model.MAC{2, 5: byte(i)}, Carrier: true, Default: true, Addrs: []netip.Prefix{netip.MustParsePrefix("10.0.0.1/16")},
		}}}}
	}
	return e
}

func (e electorate) change(name string, edit func(*model.Node, *model.Peer)) {
	peer := e.peers[name]
	edit(e.nodes[name], &peer)
	e.peers[name] = peer
}

func (e electorate) setHealth(name string, health model.Health) {
	e.change(name, func(_ *model.Node, p *model.Peer) { p.Health = health })
}

func (e electorate) claim(self string, demand model.Demand) model.Claim {
	return placement.NewOwners(self, e.nodes, e.peers).Claim(demand)
}

// elect also publishes the holdings of the nodes that are alive, as their agents would.
func (e electorate) elect(demands []model.Demand) map[netip.Addr]model.Claim {
	owners, claims := placement.NewOwners("n0", e.nodes, e.peers), map[netip.Addr]model.Claim{}
	for _, demand := range demands {
		claims[demand.Addr] = owners.Claim(demand)
	}
	for name := range e.peers {
		e.change(name, func(_ *model.Node, p *model.Peer) { p.Profile.Holds = placement.Holdings(name, claims) })
	}
	return claims
}

func demandsOf(count int, stateful bool) []model.Demand {
	pool := &model.Pool{Name: "lan", L2: true, Forwarding: model.DSR, Nodes: model.Selectors{{{Key: "edge", Operator: model.Exists}}}}
	demands := make([]model.Demand, count)
	for i := range demands {
		demands[i] = model.Demand{Addr: netip.AddrFrom4([4]byte{10, 0, byte(1 + i>>8), byte(i)}), Pool: pool, Stateful: stateful}
	}
	return demands
}

func TestOwnersSpreadEvenly(t *testing.T) {
	for _, stateful := range []bool{false, true} {
		counts := map[string]int{}
		for _, claim := range newElectorate(5).elect(demandsOf(5000, stateful)) {
			counts[claim.Owner]++
		}
		for name, count := range counts {
			if count < 850 || count > 1150 {
				t.Errorf("stateful=%t: %q owns %d of 5000 addresses, want a fifth", stateful, name, count)
			}
		}
	}
}

func TestOwnersAreTheSameInEveryVersion(t *testing.T) {
	var got []string
	for _, stateful := range []bool{false, true} {
		for _, demand := range demandsOf(5, stateful) {
			got = append(got, newElectorate(9).claim("n0", demand).Owner)
		}
	}
	if got, want := strings.Join(got, " "), "n3 n1 n0 n6 n8 n8 n1 n2 n7 n4"; got != want {
		t.Errorf("owners: %s, want %s", got, want)
	}
}

func TestAddressesMoveOnlyWithCause(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size, stateful := rapid.IntRange(2, 6).Draw(t, "size"), rapid.Bool().Draw(t, "stateful")
		e, demands := newElectorate(size), demandsOf(40, stateful)
		before := e.elect(demands)
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, size-1), 1, 10).Draw(t, "toggled") {
			name := fmt.Sprint("n", i)
			lost := e.peers[name].Health == model.Alive
			e.setHealth(name, map[bool]model.Health{true: model.Dead, false: model.Alive}[lost])
			after := e.elect(demands)
			for addr, claim := range after {
				from, to := before[addr].Owner, claim.Owner
				allowed := lost && from == name || !lost && to == name && (!stateful || from == "")
				if from != to && !allowed || lost && to == name {
					t.Fatalf("%s went from %q to %q when %s changed (lost=%t)", addr, from, to, name, lost)
				}
			}
			before = after
		}
	})
}

func TestWhoMayOwn(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*model.Node, *model.Peer)
		// says is in the fault when no other node is left. Without it the node is a last resort.
		says string
	}{
		"excluded":    {func(n *model.Node, _ *model.Peer) { n.Excluded = true }, "1 labelled node.kubernetes.io/exclude"},
		"unselected":  {func(n *model.Node, _ *model.Peer) { n.Labels = nil }, "1 not selected"},
		"no carrier":  {func(_ *model.Node, p *model.Peer) { p.Profile.Links[0].Carrier = false }, "1 without carrier"},
		"off segment": {func(_ *model.Node, p *model.Peer) { p.Profile.Links[0].Addrs = nil }, "1 with no working link"},
		"settling":    {func(_ *model.Node, p *model.Peer) { p.Settling = true }, ""},
		"no eBPF":     {func(_ *model.Node, p *model.Peer) { p.Profile.Steers = false }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			e, demands := newElectorate(2), demandsOf(20, false)
			e.change("n0", c.edit)
			for addr, claim := range e.elect(demands) {
				if claim.Owner != "n1" || claim.Eligible != (name == "settling") {
					t.Fatalf("%s: owner %q, eligible %t", addr, claim.Owner, claim.Eligible)
				}
			}
			e.setHealth("n1", model.Dead)
			claim := e.claim("n0", demands[0])
			if (claim.Owner == "n0") != (c.says == "") || !strings.Contains(claim.Fault.Message, c.says) {
				t.Errorf("alone: owner %q, fault %q; want a fault that says %q", claim.Owner, claim.Fault.Message, c.says)
			}
		})
	}
}

func TestWhoNeverOwns(t *testing.T) {
	for name, edit := range map[string]func(*model.Node, *model.Peer){
		"Windows":      func(n *model.Node, _ *model.Peer) { n.Windows = true },
		"unprogrammed": func(_ *model.Node, p *model.Peer) { p.Profile.Programmed = false },
		"leaving":      func(_ *model.Node, p *model.Peer) { p.Health = model.Leaving },
	} {
		e := newElectorate(1)
		e.change("n0", edit)
		if claim := e.claim("n0", demandsOf(1, false)[0]); claim.Owner != "" || claim.Eligible {
			t.Errorf("%s: owner %q, eligible %t", name, claim.Owner, claim.Eligible)
		}
	}
}

func TestOneNodeReportsEachFault(t *testing.T) {
	elsewhere := netip.MustParseAddr("192.0.2.1")
	for name, c := range map[string]struct {
		edit  func(*model.Demand)
		want  model.Reason
		owned bool
	}{
		"no backend":    {func(d *model.Demand) { d.Nodes = model.Set[string]{} }, placement.ReasonNoLocalBackend, false},
		"wrong link":    {func(d *model.Demand) { d.Pool.Interfaces = []string{"eth7"} }, placement.ReasonNoEligibleNode, false},
		"off segment":   {func(d *model.Demand) { d.Addr = elsewhere }, placement.ReasonOffSegment, true},
		"on-link route": {func(d *model.Demand) { d.Addr, d.Pool.Interfaces = elsewhere, []string{"eth0"} }, "", true},
		"routed by BGP": {func(d *model.Demand) { d.Addr, d.Pool.L2, d.Pool.BGP = elsewhere, false, true }, "", true},
	} {
		e, demand := newElectorate(3), demandsOf(1, false)[0]
		c.edit(&demand)
		var reasons model.Reason
		for self := range e.nodes {
			claim := e.claim(self, demand)
			if reasons += claim.Fault.Reason; (claim.Owner != "") != c.owned {
				t.Errorf("%s: owner %q", name, claim.Owner)
			}
		}
		if reasons != c.want {
			t.Errorf("%s: reported %q, want %q once", name, reasons, c.want)
		}
	}
}

func TestLocalAddressOutlivesItsNodesAgent(t *testing.T) {
	for forwarding, want := range map[model.Forwarding]string{model.DSR: "n0", model.NAT: "n0", model.KubeProxy: ""} {
		e, demand := newElectorate(2), demandsOf(1, false)[0]
		demand.Nodes, demand.Pool.Forwarding = model.SetOf("n1"), forwarding
		if got := e.claim("n0", demand).Owner; got != "n1" {
			t.Errorf("%s: owner %q, want the node with the backend", forwarding, got)
		}
		e.setHealth("n1", model.Dead)
		if got := e.claim("n0", demand).Owner; got != want {
			t.Errorf("%s: without that node's agent the owner is %q, want %q", forwarding, got, want)
		}
	}
}

func TestEgressAddressOutlivesItsPodsNode(t *testing.T) {
	e, demand := newElectorate(2), demandsOf(1, true)[0]
	demand.Exclusive = true
	for _, preferred := range []string{"n0", "n1"} {
		demand.Preferred = model.SetOf(preferred)
		if got := e.claim("n0", demand).Owner; got != preferred {
			t.Errorf("owner %q, want the node with the pod, %s", got, preferred)
		}
	}
	e.setHealth("n1", model.Dead)
	if claim := e.claim("n0", demand); claim.Owner != "n0" || !claim.Eligible {
		t.Errorf("without that node's agent the claim is %+v", claim)
	}
}

func TestRestartingOwnerKeepsStatefulAddress(t *testing.T) {
	e, demands := newElectorate(3), demandsOf(1, true)
	owner := e.elect(demands)[demands[0].Addr].Owner
	e.setHealth(owner, model.Leaving)
	standIns := 0
	for self := range e.nodes {
		claim := e.claim(self, demands[0])
		if claim.Owner != owner {
			t.Errorf("%s moves the address from %s to %s", self, owner, claim.Owner)
		}
		if claim.StandIn == e.peers[owner].Profile.Links[0].MAC {
			standIns++
		}
	}
	if standIns != 1 {
		t.Errorf("%d nodes stand in, want 1", standIns)
	}
}

func BenchmarkElect5000AddressesOn1000Nodes(b *testing.B) {
	e, demands := newElectorate(1000), demandsOf(5000, false)
	for b.Loop() {
		owners := placement.NewOwners("n0", e.nodes, e.peers)
		for _, demand := range demands {
			owners.Claim(demand)
		}
	}
}
