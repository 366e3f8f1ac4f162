//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"fairlead.dev/fairlead/internal/lab"
	"fairlead.dev/fairlead/internal/lab/echo"
	"fairlead.dev/fairlead/internal/lab/standalone"
)

const servicesInAFile = 50

func (b *bench) scale(ctx context.Context) error {
	contenders := []contender{{"1 Service", fairlead()}}
	for _, count := range []int{b.work(50), b.work(500), b.work(5000)} {
		contenders = append(contenders, contender{fmt.Sprint(count, " Services"), amongServices(count)})
	}
	rigs, err := b.build(ctx, append(contenders, contender{fmt.Sprint(b.work(1000), " backends"), fairlead()})...)
	if err != nil {
		return err
	}
	crowded, byServices := rigs[len(contenders)], rigs[:len(contenders)]
	if err := crowded.PutService(newService(), crowded.absentPods(netip.MustParseAddr("198.18.128.1"), b.work(1000))...); err != nil {
		return err
	}
	err = lab.Await(ctx, "the pod to be replaced", func() error {
		if _, err := echo.Probe(ctx, crowded.Client, "udp", crowded.http); err == nil {
			return errors.New("it answers")
		}
		return nil
	})
	if err != nil {
		return err
	}
	count := b.work(packets)
	return b.compareRigs(ctx,
		measure{"Balancing node, known flow", "ns a packet", rigs, func(r *rig) (float64, error) { return r.balancingTime(count, false) }},
		measure{"Balancing node, new flow", "ns a packet", rigs, func(r *rig) (float64, error) { return r.balancingTime(count, true) }},
		measure{"Agent's resident memory, reading manifests", "MiB", byServices, func(r *rig) (float64, error) { return residentMemory(r.balancer.Agent) }},
		measure{"Endpoint change in a manifest to first answer, slowest of 20", "ms", byServices, func(r *rig) (float64, error) { return r.slowestChange(ctx, 20) }},
		measure{"Agent's start to ready, reading manifests", "ms", byServices, func(r *rig) (float64, error) { return r.restartTime(ctx) }},
	)
}

// amongServices adds Services of three backends each, until there are that many.
func amongServices(count int) setUp {
	return func(ctx context.Context, r *rig) error {
		addr, pod := manyAddresses.Addr(), netip.MustParseAddr("2001:db8:18:2::1:0")
		var objects []runtime.Object
		for i := 1; i < count; i++ {
			addr = addr.Next()
			service := standalone.NewService(fmt.Sprint("other-", i), addr)
			service.Spec.Ports = service.Spec.Ports[:1]
			pods := r.absentPods(pod, 3)
			pod = pods[2].Addrs[0].Next()
			objects = append(objects, standalone.WithSlices(service, pods...)...)
			if i%servicesInAFile == 0 || i == count-1 {
				if err := r.Put(service.Name, objects...); err != nil {
					return err
				}
				objects = nil
			}
		}
		return fairlead()(ctx, r)
	}
}

// absentPods returns endpoints on the backend's node, at which nothing answers.
func (r *rig) absentPods(addr netip.Addr, count int) []standalone.Endpoint {
	pods := make([]standalone.Endpoint, count)
	for i := range pods {
		pods[i] = standalone.Endpoint{Name: fmt.Sprint("absent-", i), Node: r.backend.Name, Addrs: []netip.Addr{addr}}
		addr = addr.Next()
	}
	return pods
}

// slowestChange swaps the Service's backend back and forth.
func (r *rig) slowestChange(ctx context.Context, changes int) (_ float64, err error) {
	if r.spare == nil {
		if r.spare, err = r.backend.AddPod("spare"); err != nil {
			return 0, err
		}
	}
	times := make([]float64, changes)
	for i := range times {
		next := []*standalone.Pod{r.spare, r.pod}[i%2]
		start := time.Now()
		if err := errors.Join(r.PutService(newService(), next.Endpoint()), r.firstAnswer(ctx, r.http, next)); err != nil {
			return 0, err
		}
		times[i] = milliseconds(time.Since(start))
	}
	return slices.Max(times), nil
}

// firstAnswer returns within about two milliseconds of the pod's answering on the address.
func (r *rig) firstAnswer(ctx context.Context, to netip.AddrPort, pod *standalone.Pod) error {
	const interval = 2 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, lab.Patience)
	defer cancel()
	answered := make(chan struct{}, 1)
	for {
		go func() {
			if answer, _ := echo.Probe(ctx, r.Client, "udp", to); answer.Backend == pod.Name {
				select {
				case answered <- struct{}{}:
				default:
				}
			}
		}()
		select {
		case <-answered:
			return nil
		case <-ctx.Done():
			return fmt.Errorf("%s did not answer on %s: %w", pod.Name, to, ctx.Err())
		case <-time.After(interval):
		}
	}
}

func (r *rig) restartTime(ctx context.Context) (float64, error) {
	if err := r.backend.Agent.Stop(); err != nil {
		return 0, err
	}
	start := time.Now()
	err := r.backend.StartAgent(ctx)
	return milliseconds(time.Since(start)), err
}

func residentMemory(p *lab.Process) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	if err != nil {
		return 0, err
	}
	var kibibytes float64
	_, rest, _ := strings.Cut(string(status), "VmRSS:")
	_, err = fmt.Sscan(rest, &kibibytes)
	return kibibytes / 1024, err
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
