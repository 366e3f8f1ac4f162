//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "fairlead.dev/fairlead/api/v1"
	"fairlead.dev/fairlead/internal/lab"
	"fairlead.dev/fairlead/internal/lab/apiserver"
	"fairlead.dev/fairlead/internal/lab/cluster"
	"fairlead.dev/fairlead/internal/lab/standalone"
)

// controlPlane is a rig whose controller and agents use a real API server. The benchmark writes the EndpointSlices.
type controlPlane struct {
	*rig
	server *apiserver.Server
	// created counts the Services so far, and addr is the last one's address.
	created int
	addr    netip.Addr
}

func (b *bench) control(ctx context.Context) error {
	c := &controlPlane{addr: standalone.V4}
	if _, err := b.build(ctx, contender{"Fairlead", c.start}); err != nil {
		return err
	}
	burst, rigs := b.work(1000), []*rig{c.rig}
	memory := func(r *rig) (float64, error) { return residentMemory(r.balancer.Agent) }
	return b.compareRigs(ctx,
		measure{"Agent's resident memory, idle", "MiB", rigs, memory},
		measure{"Service created to first answer", "ms", rigs, func(*rig) (float64, error) { return c.timeToAnswer(ctx) }},
		measure{fmt.Sprintf("%d Services in a burst: last address after last creation", burst), "ms", rigs, func(*rig) (float64, error) { return c.burst(ctx, burst) }},
		measure{fmt.Sprintf("Agent's resident memory, with those %d Services", burst*b.rounds), "MiB", rigs, memory},
	)
}

func (c *controlPlane) start(ctx context.Context, r *rig) (err error) {
	c.rig = r
	if c.server, err = r.startAPIServer(ctx); err != nil {
		return err
	}
	err = errors.Join(
		c.server.Apply(ctx, "apiVersion: v1\nkind: Namespace\nmetadata: {name: "+cluster.Namespace+"}"),
		apply(ctx, c.server, append(standalone.WithSlices(newService(), r.pod.Endpoint()), r.pool(v1.ForwardingDSR))...),
	)
	if err != nil {
		return err
	}
	kubeconfig := "--kubeconfig=" + c.server.Kubeconfig
	if _, err := r.CP.Start("controller", r.Binary, "controller", kubeconfig); err != nil {
		return err
	}
	return r.StartAgents(ctx, "--from=", kubeconfig)
}

func (c *controlPlane) newService(addr netip.Addr) *corev1.Service {
	c.created++
	service := standalone.NewService(fmt.Sprint("s", c.created), addr)
	service.Spec.AllocateLoadBalancerNodePorts = new(false)
	return service
}

func (c *controlPlane) timeToAnswer(ctx context.Context) (float64, error) {
	c.addr = c.addr.Next()
	service := c.newService(c.addr)
	if err := apply(ctx, c.server, standalone.WithSlices(service, c.pod.Endpoint())[1:]...); err != nil {
		return 0, err
	}
	start := time.Now()
	if _, err := c.server.Clientset.CoreV1().Services(service.Namespace).Create(ctx, service, metav1.CreateOptions{}); err != nil {
		return 0, err
	}
	err := c.firstAnswer(ctx, netip.AddrPortFrom(c.addr, standalone.Port), c.pod)
	return milliseconds(time.Since(start)), err
}

// burst creates Services one after another, as kubectl would, and adds them to those of the rounds before.
func (c *controlPlane) burst(ctx context.Context, count int) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*lab.Patience)
	defer cancel()
	services, labels := c.server.Clientset.CoreV1().Services("default"), map[string]string{"burst": fmt.Sprint(c.created)}
	changes, err := services.Watch(ctx, metav1.ListOptions{LabelSelector: "burst=" + labels["burst"], ResourceVersion: "0"})
	if err != nil {
		return 0, err
	}
	defer changes.Stop()
	var lastCreated, lastAddressed time.Time
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, changes.Stop)
	group.Go(func() error {
		for range count {
			service := c.newService(manyAddresses.Addr())
			service.Annotations, service.Labels = nil, labels
			if _, err := services.Create(ctx, service, metav1.CreateOptions{}); err != nil {
				return err
			}
		}
		lastCreated = time.Now()
		return nil
	})
	group.Go(func() error {
		addressed := map[string]bool{}
		for change := range changes.ResultChan() {
			if service, ok := change.Object.(*corev1.Service); ok && len(service.Status.LoadBalancer.Ingress) > 0 {
				addressed[service.Name] = true
			}
			if lastAddressed = time.Now(); len(addressed) == count {
				return nil
			}
		}
		return fmt.Errorf("only %d Services got an address", len(addressed))
	})
	err = group.Wait()
	return milliseconds(lastAddressed.Sub(lastCreated)), err
}
