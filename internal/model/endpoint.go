package model

import "net/netip"

// Slice is an EndpointSlice: some of a Service's endpoints, in one family.
type Slice struct {
	Service   Key
	Ports     []TargetPort
	Endpoints []Endpoint
}

// TargetPort is where a Slice's endpoints serve the Service's port of that name.
type TargetPort struct {
	Name     string
	Protocol Protocol
	Port     uint16
}

// Endpoint is one address behind a Service.
type Endpoint struct {
	Addr netip.Addr
	// Node is empty for an endpoint outside the cluster.
	Node  string
	State EndpointState
}

// EndpointState says which traffic an endpoint takes. A greater state takes more.
type EndpointState uint8

// The states of an endpoint.
const (
	// NotServing takes nothing.
	NotServing EndpointState = iota
	// Draining is terminating but serving. It keeps its open flows, and takes
	// new ones only when no endpoint is Ready.
	Draining
	// Ready takes new flows.
	Ready
)

// Backend is an endpoint as one port of a Service sees it.
type Backend struct {
	Target netip.AddrPort
	Node   string
	State  EndpointState
}
