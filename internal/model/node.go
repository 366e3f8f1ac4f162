package model

import (
	"net/netip"
	"time"
)

// Node is a Kubernetes Node.
type Node struct {
	Name      string
	Created   time.Time
	Labels    map[string]string
	Internal  []netip.Addr
	External  []netip.Addr
	PodRanges []netip.Prefix
	Windows   bool
	// Excluded nodes announce nothing, but still serve their backends.
	Excluded bool
	GCE      GCEInstance
}

// Namespace is a Kubernetes Namespace.
type Namespace struct {
	Name   string
	Labels map[string]string
	// Privileged lets its Services reach past the pools: host ports, DHCP, UPnP.
	Privileged bool
}
