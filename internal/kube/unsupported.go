package kube

// unsupported lists the annotations of other load balancers that Fairlead
// knows and does not honour, each with what to do instead.
var unsupported = []struct{ key, instead string }{
	{"kube-vip.io/serviceVLAN", "create the VLAN link on the nodes, and Fairlead finds it"},
	{"kube-vip.io/macvlanName", "Fairlead makes no link for a Service"},
	{"kube-vip.io/rp_filter", "Fairlead makes no link for a Service"},
	{"kube-vip.io/ddns", "have the DHCP server register the host name"},
	{"kube-vip.io/ignore", "set " + AnnotationProvider + " to none"},
	{"kube-vip.io/ignore-service-security", "only a Service's own ports are ever open"},
	{"kube-vip.io/leaseName", "Fairlead holds no Lease for a Service"},
	{"kube-vip.io/forcePerServiceElection", "each address has its own owner already"},
	{"kube-vip.io/allow-reconcile-without-endpoints", "an address is assigned with or without endpoints"},
	{"kube-vip.io/egress-no-internal-traffic", "destinations in the cluster are always exempt from egress"},
	{"kube-vip.io/egress-detect-api-server", "the API server's cluster IP is always exempt from egress"},
	{"kube-vip.io/flush-conntrack", "UDP flows move to the egress address by themselves, and connections that are open stay as they are"},
	{"kube-vip.io/egress-source-ports", "UDP flows move to the egress address by themselves"},
	{"lbipam.cilium.io/sharing-permit-different-pods", "Services with different pods may always share"},
}

func (r *reader) warnOfUnsupported() {
	for _, annotation := range unsupported {
		if _, ok := r.object.Annotations[annotation.key]; ok {
			r.warn(ReasonUnsupportedAnnotation, "annotation %s has no effect: %s", annotation.key, annotation.instead)
		}
	}
}
