package introspect

import (
	"context"
	"encoding/json"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"fairlead.dev/fairlead/internal/model"
	"fairlead.dev/fairlead/internal/node"
)

// Agent is what the answers come from.
type Agent struct {
	Version string
	// Observe calls a function while the view is valid.
	Observe   func(context.Context, func(*node.View)) error
	Inspector node.Inspector
	// Staleness is how long the agent has been without the API server.
	Staleness func() time.Duration
}

type handler struct {
	Agent
	// inspecting lets one request at a time compete with the loop for the kernel.
	inspecting sync.Mutex
}

// Handler answers anyone. Put it behind a [Gate].
func Handler(agent Agent) http.Handler {
	h, mux := &handler{Agent: agent}, http.NewServeMux()
	mux.HandleFunc("GET /v1/node", func(w http.ResponseWriter, r *http.Request) {
		var answer Node
		reply(w, &answer, h.Observe(r.Context(), func(view *node.View) { answer = h.node(view) }))
	})
	mux.HandleFunc("GET /v1/peers", func(w http.ResponseWriter, r *http.Request) {
		var answer Peers
		reply(w, &answer, h.Observe(r.Context(), func(view *node.View) { answer = peers(view) }))
	})
	mux.HandleFunc("GET /v1/services/{namespace}/{name}", h.serveService)
	return mux
}

func reply[T any](w http.ResponseWriter, answer *T, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer) // It fails only if the caller has gone.
}

func (h *handler) staleSeconds() int { return int(h.Staleness().Seconds()) }

func (h *handler) node(view *node.View) Node {
	profile := view.Peers[view.Self].Profile
	answer := Node{Name: view.Self, Version: h.Version, Programmed: profile.Programmed, Steers: profile.Steers, StaleSeconds: h.staleSeconds()}
	for _, peer := range view.Peers {
		if peer.Health == model.Alive {
			answer.Alive++
		}
	}
	for _, claim := range view.Claims {
		if a := announcement(view.Self, claim); a.BGP || len(a.Links) > 0 {
			answer.Announces = append(answer.Announces, a)
		}
	}
	return answer
}

func announcement(self string, claim model.Claim) Announcement {
	a := Announcement{Address: claim.Addr}
	if claim.Owner == self {
		for _, link := range claim.Links {
			a.Links = append(a.Links, link.Name)
		}
	}
	if claim.Advertised(self) {
		a.BGP, a.Peers = true, claim.Pool.BGPTerms.Peers
	}
	return a
}

func peers(view *node.View) Peers {
	answer := Peers{}
	for name, peer := range view.Peers {
		switch {
		case peer.Health == model.Dead:
			answer[name] = Dead
		case peer.Health == model.Leaving:
			answer[name] = Leaving
		case peer.Settling:
			answer[name] = Settling
		default:
			answer[name] = Alive
		}
	}
	return answer
}

func (h *handler) serveService(w http.ResponseWriter, r *http.Request) {
	var client netip.AddrPort
	if err := client.UnmarshalText([]byte(r.URL.Query().Get("client"))); err != nil {
		http.Error(w, "client: "+err.Error(), http.StatusBadRequest)
		return
	}
	var self string
	var service *model.Service
	var claims []model.Claim
	err := h.Observe(r.Context(), func(view *node.View) {
		self, service = view.Self, view.Cluster.Services[model.Key{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}]
		if service == nil {
			return
		}
		for _, addr := range service.Addrs() {
			if claim, ok := view.Claims[addr]; ok {
				claims = append(claims, claim)
			}
		}
	})

	h.inspecting.Lock()
	defer h.inspecting.Unlock()
	answer := Service{StaleSeconds: h.staleSeconds()}
	for _, claim := range claims {
		address := Address{Announcement: announcement(self, claim), Owner: claim.Owner}
		for _, port := range service.Ports[:min(len(service.Ports), max(1, MaxFrontends/len(claims)))] {
			if claim.Pool.Forwarding != model.KubeProxy && r.Context().Err() == nil {
				address.Frontends = append(address.Frontends, h.inspect(model.Frontend{Addr: claim.Addr, Protocol: port.Protocol, Port: port.Port}, client))
			}
		}
		answer.Addresses = append(answer.Addresses, address)
	}
	reply(w, &answer, err)
}

func (h *handler) inspect(frontend model.Frontend, client netip.AddrPort) Frontend {
	if client.Addr().BitLen() != frontend.Addr.BitLen() {
		client = netip.AddrPort{}
	}
	answer := Frontend{Port: frontend.Port, Protocol: frontend.Protocol.String()}
	programmed, err := h.Inspector.Inspect(frontend, client)
	if err != nil {
		answer.Error = err.Error()
		return answer
	}
	answer.Present, answer.Packets = programmed.Present, programmed.Packets
	answer.Backends, answer.Members = programmed.Backends[:programmed.Outside], map[string]uint16{}
	for _, member := range programmed.Members {
		if member.Weight > 0 {
			answer.Members[member.Node] = member.Weight
		}
	}
	if path := programmed.Path; path != nil {
		answer.Path = &Path{Refused: path.Refused, Node: path.Node, Backend: path.Backend}
	}
	return answer
}
