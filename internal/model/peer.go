package model

import (
	"net/netip"
	"slices"
)

// Link is an uplink: a network interface by which clients or other nodes reach
// a node.
type Link struct {
	Name  string
	Index int
	MAC   MAC
	MTU   int
	// Addrs are the node's global addresses on the link, with their prefix lengths.
	Addrs []netip.Prefix
	// Carrier is set while the link is up and can send.
	Carrier bool
	// Default is set when a default route leaves by the link.
	Default bool
}

// OnSegment reports whether addr lies in one of the link's subnets.
func (l Link) OnSegment(addr netip.Addr) bool {
	return slices.ContainsFunc(l.Addrs, func(subnet netip.Prefix) bool { return subnet.Contains(addr) })
}

// Profile is what an agent tells the other agents about its node. Its size
// does not depend on the number of Services.
type Profile struct {
	Links []Link
	// Programmed is set once the data plane holds a complete view.
	Programmed bool
	// Steers is set when the node runs the eBPF data plane, which DSR needs.
	Steers bool
}

// Health is how an agent appears to the others.
type Health uint8

// The states of an agent.
const (
	// Dead has fallen silent. It owns no address and its node gets no new flows.
	Dead Health = iota
	// Leaving has stopped on purpose, and is expected back. It owns no address,
	// but its node still forwards.
	Leaving
	// Alive is running.
	Alive
)

// Peer is a node whose agent has been heard from at some time.
type Peer struct {
	Health  Health
	Profile Profile
}
