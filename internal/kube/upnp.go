package kube

import (
	"net/netip"
	"time"

	v1 "fairlead.dev/fairlead/api/v1"
	"fairlead.dev/fairlead/internal/model"
)

// The annotations that ask for UPnP.
const (
	AnnotationUPnP      = "fairlead.dev/upnp"
	AnnotationUPnPLease = "fairlead.dev/upnp-lease"
)

// ConditionUPnP is on a Service while a gateway has its ports open, and gives the outside address.
const ConditionUPnP = "fairlead.dev/UPnP"

// The longest lease is the most that version 2 of the gateway protocol grants.
const (
	defaultUPnPLease = time.Hour
	minUPnPLease     = 10 * time.Second
	maxUPnPLease     = 7 * 24 * time.Hour
)

func (r *reader) readUPnP() {
	if on, _ := r.enabled(AnnotationUPnP, "kube-vip.io/forwardUPNP"); !on || !r.needsPool("UPnP") {
		return
	}
	r.service.UPnP = model.UPnP{Enabled: true, Lease: defaultUPnPLease}
	key, text, _ := r.first(AnnotationUPnPLease, "kube-vip.io/upnp-lease-duration")
	if text == "" {
		return
	}
	lease, err := time.ParseDuration(text)
	if err != nil || lease != 0 && (lease < minUPnPLease || lease > maxUPnPLease) {
		r.warn(ReasonInvalidAnnotation, "%s cannot be %s, so the lease is 1h: write 0, or a duration from 10s to 168h", key, quote(text))
		return
	}
	r.service.UPnP.Lease = lease
}

// needsPool refuses a feature that works only on addresses that the agents serve.
func (r *reader) needsPool(feature string) bool {
	if r.service.Provider != model.ProviderPool {
		r.fail(ReasonUnsupportedAnnotation, "%s works with provider pool only, not with %s", feature, r.service.Provider)
	}
	return r.service.Provider == model.ProviderPool
}

func exposuresFromAPI(in []v1.Exposure) []model.Exposure {
	var out []model.Exposure
	for _, e := range in {
		addr, _ := netip.ParseAddr(e.Address)
		outside, _ := netip.ParseAddr(e.Outside)
		if addr.IsValid() && outside.IsValid() {
			out = append(out, model.Exposure{Service: parseKey(e.Service), Addr: addr, Outside: outside})
		}
	}
	return out
}

func exposuresToAPI(in []model.Exposure) []v1.Exposure {
	var out []v1.Exposure
	for _, e := range in {
		out = append(out, v1.Exposure{Service: e.Service.String(), Address: e.Addr.String(), Outside: e.Outside.String()})
	}
	return out
}
