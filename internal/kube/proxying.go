package kube

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"fairlead.dev/fairlead/internal/model"
)

// The names by which kube-proxy knows these.
const (
	annotationPreserveDestination = "preserve-destination"
	labelServiceProxyName         = "service.kubernetes.io/service-proxy-name"
)

func proxying(object *corev1.Service) model.Proxying {
	is := func(key, value string) bool {
		return strings.EqualFold(strings.TrimSpace(object.Annotations[key]), value)
	}
	_, foreign := object.Labels[labelServiceProxyName]
	return model.Proxying{
		Foreign:             foreign,
		PreserveDestination: is(annotationPreserveDestination, "true"),
		PrefersClose: ptr.Deref(object.Spec.TrafficDistribution, "") != "" ||
			is(corev1.AnnotationTopologyMode, "auto") || is(corev1.DeprecatedAnnotationTopologyAwareHints, "auto"),
	}
}
