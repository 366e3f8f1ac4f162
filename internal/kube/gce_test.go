package kube_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead.dev/fairlead/internal/kube"
	"fairlead.dev/fairlead/internal/model"
)

func gceService(class string, annotations map[string]string, finalizers ...string) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Annotations: annotations, Finalizers: finalizers},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer},
	}
	if class != "" {
		service.Spec.LoadBalancerClass = &class
	}
	return service
}

func TestGoogleAnnotationsAndClassChooseGCE(t *testing.T) {
	const older = "cloud.google.com/load-balancer-type"
	type notes = map[string]string
	for name, c := range map[string]struct {
		service *corev1.Service
		want    model.Provider
	}{
		"annotation":          {gceService("", notes{kube.AnnotationGCEType: "Internal"}), model.ProviderGCE},
		"older annotation":    {gceService("", notes{older: " internal\r\n"}), model.ProviderGCE},
		"newer outranks":      {gceService("", notes{kube.AnnotationGCEType: "External", older: "Internal"}), model.ProviderPool},
		"class":               {gceService(kube.ClassGCE, nil), model.ProviderGCE},
		"foreign class":       {gceService("example.com/lb", notes{kube.AnnotationGCEType: "Internal"}), model.ProviderNone},
		"own class":           {gceService(kube.Class, notes{kube.AnnotationGCEType: "Internal"}), model.ProviderPool},
		"own annotation wins": {gceService("", notes{kube.AnnotationGCEType: "Internal", kube.AnnotationProvider: "pool"}), model.ProviderPool},
		"legacy finalizer":    {gceService("", notes{kube.AnnotationGCEType: "Internal"}, "gke.networking.io/l4-ilb-v1"), model.ProviderNone},
	} {
		if got := (kube.Options{}).Service(c.service).Provider; got != c.want {
			t.Errorf("%s: provider %q, want %q", name, got, c.want)
		}
	}
}

func TestGCEOptions(t *testing.T) {
	got := kube.Options{}.Service(gceService(kube.ClassGCE, map[string]string{
		kube.AnnotationGCEGlobalAccess:                    "True",
		"networking.gke.io/internal-load-balancer-subnet": " Vips ",
		kube.AnnotationGCEAddresses:                       "a, b,a,",
	}))
	want := model.GCEOptions{GlobalAccess: true, Subnet: "vips", Reserved: []string{"a", "b"}}
	if diff := cmp.Diff(want, got.GCE); diff != "" || len(got.Faults) > 0 {
		t.Errorf("faults %v, options (-want +got):\n%s", got.Faults, diff)
	}

	for _, bad := range [][2]string{
		{kube.AnnotationGCEGlobalAccess, "yes"},
		{kube.AnnotationGCESubnet, "../other"},
		{kube.AnnotationGCEAddresses, "10.0.0.1"},
		{kube.AnnotationGCEAddresses, "a,b,c"},
	} {
		got := kube.Options{}.Service(gceService(kube.ClassGCE, map[string]string{bad[0]: bad[1]}))
		if !got.Request.Malformed || len(got.Faults) != 1 || got.Faults[0].Reason != kube.ReasonInvalidAnnotation {
			t.Errorf("%s: malformed %t, faults %v", bad, got.Request.Malformed, got.Faults)
		}
	}
}

func TestGCEInstance(t *testing.T) {
	for id, want := range map[string]model.GCEInstance{
		"gce://example.com:p/us-east1-b/vm-1": {Zone: "us-east1-b", Name: "vm-1", Leaving: true},
		"gce://p/us-east1-b/":                 {},
		"aws:///us-east-1a/i-1":               {},
		"":                                    {},
	} {
		node := &corev1.Node{Spec: corev1.NodeSpec{ProviderID: id, Taints: []corev1.Taint{{Key: "ToBeDeletedByClusterAutoscaler"}}}}
		if got := kube.Node(node).GCE; got != want {
			t.Errorf("%q: %+v, want %+v", id, got, want)
		}
	}
}

// FuzzGCEOptions holds that nothing but a plain name gets as far as a URL.
func FuzzGCEOptions(f *testing.F) {
	f.Add("vips", "a,b")
	f.Add("a/../b", "a?x=1")
	f.Fuzz(func(t *testing.T, subnet, addresses string) {
		got := kube.Options{}.Service(gceService(kube.ClassGCE, map[string]string{kube.AnnotationGCESubnet: subnet, kube.AnnotationGCEAddresses: addresses}))
		for _, name := range append(got.GCE.Reserved, got.GCE.Subnet) {
			for _, r := range name {
				if r != '-' && (r < 'a' || r > 'z') && (r < '0' || r > '9') {
					t.Fatalf("accepted %q", name)
				}
			}
		}
	})
}
