package kube

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"fairlead.dev/fairlead/internal/model"
)

// Google's names for an internal passthrough load balancer.
const (
	ClassGCE     = "networking.gke.io/l4-regional-internal"
	FinalizerGCE = "gke.networking.io/l4-ilb-v2"
	// finalizerGCELegacy marks a load balancer of Kubernetes' own service controller.
	finalizerGCELegacy = "gke.networking.io/l4-ilb-v1"

	AnnotationGCEType         = "networking.gke.io/load-balancer-type"
	AnnotationGCEGlobalAccess = "networking.gke.io/internal-load-balancer-allow-global-access"
	AnnotationGCESubnet       = "networking.gke.io/load-balancer-subnet"
	AnnotationGCEAddresses    = "networking.gke.io/load-balancer-ip-addresses"
)

// gceName matches the name of any Compute Engine resource.
var gceName = regexp.MustCompile(`^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$`)

// asksForGCE reports whether a Service asks, in Google's terms, for an internal
// load balancer. A class decides alone.
func (r *reader) asksForGCE() bool {
	if class := r.object.Spec.LoadBalancerClass; class != nil {
		return *class == ClassGCE
	}
	_, text, _ := r.first(AnnotationGCEType, "cloud.google.com/load-balancer-type")
	return strings.EqualFold(text, "internal")
}

// gceProvider is the provider of a Service that asksForGCE.
func (r *reader) gceProvider() model.Provider {
	if slices.Contains(r.object.Finalizers, finalizerGCELegacy) {
		return model.ProviderNone
	}
	return model.ProviderGCE
}

func (r *reader) readGCE() {
	options, request := &r.service.GCE, &r.service.Request
	var valid bool
	if options.GlobalAccess, valid = r.enabled(AnnotationGCEGlobalAccess); !valid {
		request.Malformed = true
	}

	key, text, _ := r.first(AnnotationGCESubnet, "networking.gke.io/internal-load-balancer-subnet")
	if name := strings.ToLower(text); name == "" || gceName.MatchString(name) {
		options.Subnet = name
	} else {
		r.malformed(key, text, "give the name of one subnet")
		request.Malformed = true
	}

	key, text, _ = r.first(AnnotationGCEAddresses)
	var names []string
	for _, name := range splitList(strings.ToLower(text)) {
		if names = appendNew(names, name); len(names) > 2 || !gceName.MatchString(name) {
			r.malformed(key, text, "give the names of one or two reserved addresses, not the addresses themselves")
			request.Malformed = true
			return
		}
	}
	options.Reserved = names
}

// gceInstance finds a Node's instance by its provider ID, gce://PROJECT/ZONE/NAME.
func gceInstance(node *corev1.Node) model.GCEInstance {
	id, ok := strings.CutPrefix(node.Spec.ProviderID, "gce://")
	parts := strings.Split(id, "/")
	if !ok || len(parts) != 3 || !gceName.MatchString(parts[1]) || !gceName.MatchString(parts[2]) {
		return model.GCEInstance{}
	}
	return model.GCEInstance{
		Zone: parts[1], Name: parts[2],
		Subnet:  node.Labels["cloud.google.com/gke-node-pool-subnet"],
		Leaving: slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == "ToBeDeletedByClusterAutoscaler" }),
	}
}

// GCEAnnotations returns every annotation in which ingress-gce records a load
// balancer's resources. Those that do not apply are empty.
func GCEAnnotations(resources model.GCEResources) map[string]string {
	const prefix, groupsKey = "service.kubernetes.io/", "cloud.google.com/neg-status"
	suffixes := map[model.Family]string{model.IPv4: "", model.IPv6: "-ipv6"}

	annotations := map[string]string{
		prefix + "backend-service": resources.BackendService,
		prefix + "healthcheck":     resources.HealthCheck,
		groupsKey:                  "",
	}
	for _, suffix := range suffixes {
		for _, key := range []string{"tcp-forwarding-rule", "udp-forwarding-rule", "l3-forwarding-rule", "firewall-rule", "firewall-rule-for-hc"} {
			annotations[prefix+key+suffix] = ""
		}
	}
	for _, f := range resources.Frontends {
		suffix := suffixes[f.Family]
		annotations[prefix+f.Protocol+"-forwarding-rule"+suffix] = f.ForwardingRule
		annotations[prefix+"firewall-rule"+suffix] = f.Firewall
		annotations[prefix+"firewall-rule-for-hc"+suffix] = f.CheckFirewall
	}
	if len(resources.Zones) > 0 {
		status, _ := json.Marshal(struct { // strings always encode
			Groups map[string]string `json:"network_endpoint_groups"`
			Zones  []string          `json:"zones"`
		}{map[string]string{"0": resources.BackendService}, resources.Zones})
		annotations[groupsKey] = string(status)
	}
	return annotations
}
