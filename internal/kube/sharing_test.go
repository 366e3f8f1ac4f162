package kube

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestKubeVIPServicesShareByNamingAnAddress(t *testing.T) {
	keyOf := func(annotation, addrs string) string {
		return Options{}.Service(&corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{AnnotationProvider: "pool", annotation: addrs}},
			Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer},
		}).Sharing.Key
	}
	first, same, other := keyOf(kubeVIPAddresses, "192.0.2.1"), keyOf(kubeVIPAddresses, " 192.0.2.1,2001:db8::1"), keyOf(kubeVIPAddresses, "192.0.2.2")
	if ours := keyOf(AnnotationAddresses, "192.0.2.1"); first == "" || same != first || other == first || ours != "" {
		t.Errorf("the keys are %q, %q, %q and %q", first, same, other, ours)
	}
}
