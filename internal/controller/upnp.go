package controller

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead.dev/fairlead/internal/kube"
	"fairlead.dev/fairlead/internal/model"
)

// ReasonPortsOpen is the reason of the condition that shows a gateway's outside address.
const ReasonPortsOpen model.Reason = "PortsOpen"

// reexposed returns the Services whose exposures differ between two reports of a node.
func reexposed(old, report *model.Report) []model.Key {
	var before, after []model.Exposure
	if old != nil {
		before = old.Exposures
	}
	if report != nil {
		after = report.Exposures
	}
	var keys []model.Key
	for _, e := range slices.Concat(before, after) {
		if slices.Contains(before, e) != slices.Contains(after, e) {
			keys = append(keys, e.Service)
		}
	}
	return keys
}

// exposures says where each of a Service's addresses can be reached from beyond a gateway.
func (s *store) exposures(service *model.Service) []string {
	if !service.UPnP.Enabled {
		return nil
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	texts := model.Set[string]{}
	for _, report := range s.state.Reports {
		for _, e := range report.Exposures {
			switch {
			case e.Service != service.Key || !slices.Contains(service.Addrs(), e.Addr):
			case e.Outside == e.Addr:
				texts.Add(e.Outside.String())
			default:
				texts.Add(fmt.Sprintf("%s (mapped to %s)", e.Outside, e.Addr))
			}
		}
	}
	return slices.Sorted(maps.Keys(texts))
}

// setExposures uses a condition, because the addresses in the status are the
// record of what was allocated, and kube-proxy acts on them.
func setExposures(status *corev1.ServiceStatus, generation int64, exposures []string) {
	if len(exposures) == 0 {
		meta.RemoveStatusCondition(&status.Conditions, kube.ConditionUPnP)
		return
	}
	meta.SetStatusCondition(&status.Conditions, metav1.Condition{
		Type: kube.ConditionUPnP, Status: metav1.ConditionTrue, ObservedGeneration: generation,
		Reason: string(ReasonPortsOpen), Message: clip("reachable from outside at " + strings.Join(exposures, ", ")),
	})
}
