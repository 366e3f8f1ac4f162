// Package kube turns Kubernetes objects into model values, for the controller
// and the agents alike. It is the only package that knows annotations, ours and
// those of other load balancers. It does no I/O.
//
// The conversions take objects as people write them, too: what the API server
// would have defaulted may be missing.
package kube

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"

	v1 "fairlead.dev/fairlead/api/v1"
	"fairlead.dev/fairlead/internal/model"
)

// Class is Fairlead's own spec.loadBalancerClass.
const Class = "fairlead.dev/lb"

// noProvider is how flags and annotations spell [model.ProviderNone].
const noProvider = "none"

const providerChoices = "pool, hostport, gce, external or none"

// Options decide which Services are Fairlead's. The controller and the agents
// must be given the same. The zero value is the default.
type Options struct {
	// DefaultProvider serves the Services that name none. Empty means pool.
	DefaultProvider string
	// IgnoreClassless leaves Services with no class to another load balancer.
	IgnoreClassless bool
	// AdoptClasses are served as if they were Class.
	AdoptClasses []string
	// PrivilegedEverywhere makes every namespace privileged.
	PrivilegedEverywhere bool
}

// AddFlags binds the options to flags.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	o.DefaultProvider = string(model.ProviderPool)
	flags.Var((*providerFlag)(&o.DefaultProvider), "default-provider", "provider of Services that name none: "+providerChoices)
	flags.BoolVar(&o.IgnoreClassless, "ignore-classless", false, "leave Services with no loadBalancerClass to another load balancer")
	flags.StringSliceVar(&o.AdoptClasses, "adopt-classes", nil, "other values of loadBalancerClass to serve")
	flags.BoolVar(&o.PrivilegedEverywhere, "privileged-everywhere", false, "allow host ports, DHCP and UPnP in every namespace")
}

type providerFlag string

func (f *providerFlag) String() string { return string(*f) }
func (*providerFlag) Type() string     { return "string" }

func (f *providerFlag) Set(text string) error {
	if _, ok := parseProvider(text); !ok {
		return errors.New("choose " + providerChoices)
	}
	*f = providerFlag(text)
	return nil
}

func parseProvider(text string) (model.Provider, bool) {
	switch name := model.Provider(strings.ToLower(strings.TrimSpace(text))); name {
	case model.ProviderPool, model.ProviderHostPort, model.ProviderGCE, model.ProviderExternal:
		return name, true
	default:
		return model.ProviderNone, name == noProvider
	}
}

// Default returns the provider of Services that name none.
func (o Options) Default() model.Provider {
	if name, ok := parseProvider(o.DefaultProvider); ok {
		return name
	}
	return model.ProviderPool
}

// claims reports whether the Service's type and class make it Fairlead's.
func (o Options) claims(service *corev1.Service) bool {
	class := service.Spec.LoadBalancerClass
	switch {
	case service.Spec.Type != corev1.ServiceTypeLoadBalancer:
		return false
	case class == nil:
		return !o.IgnoreClassless
	default:
		return *class == Class || *class == ClassGCE || slices.ContainsFunc(o.AdoptClasses, func(adopted string) bool { return strings.TrimSpace(adopted) == *class })
	}
}

// provider picks the provider of a Service that is claimed. A misspelt name
// leaves the Service with the provider that it has.
func (o Options) provider(r *reader) model.Provider {
	key, text, ok := r.first(AnnotationProvider)
	if !ok || text == "" {
		if r.asksForGCE() {
			return r.gceProvider()
		}
		return o.Default()
	}
	name, ok := parseProvider(text)
	if ok {
		return name
	}
	r.malformed(key, text, "choose "+providerChoices)
	r.service.Request.Malformed = true
	if had := r.service.Record.Provider; had != model.ProviderNone {
		return had
	}
	return ProviderUnknown
}

// ProviderUnknown is the provider of a new Service that misspells the name.
const ProviderUnknown model.Provider = "unknown"

// NewScheme returns a scheme of Kubernetes' own kinds and Fairlead's.
func NewScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(v1.AddToScheme(scheme))
	return scheme
}
