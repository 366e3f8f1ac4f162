package kube

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"fairlead.dev/fairlead/internal/model"
)

func TestProxying(t *testing.T) {
	for manifest, want := range map[string]model.Proxying{
		`{}`: {},
		`metadata: {annotations: {preserve-destination: " True"}}`:                 {PreserveDestination: true},
		`metadata: {annotations: {preserve-destination: "false"}}`:                 {},
		`metadata: {labels: {service.kubernetes.io/service-proxy-name: ""}}`:       {Foreign: true},
		`metadata: {annotations: {service.kubernetes.io/topology-mode: Auto}}`:     {PrefersClose: true},
		`metadata: {annotations: {service.kubernetes.io/topology-mode: Disabled}}`: {},
		`spec: {trafficDistribution: PreferSameZone}`:                              {PrefersClose: true},
	} {
		var object corev1.Service
		if err := yaml.UnmarshalStrict([]byte(manifest), &object); err != nil {
			t.Fatal(err)
		}
		if got := (Options{}).Service(&object).Proxying; got != want {
			t.Errorf("%s gives %+v, want %+v", manifest, got, want)
		}
	}
}
