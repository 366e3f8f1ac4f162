//go:build lab && linux

package network

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"fairlead.dev/fairlead/internal/kube"
	"fairlead.dev/fairlead/internal/lab"
	"fairlead.dev/fairlead/internal/lab/apiserver"
	"fairlead.dev/fairlead/internal/lab/echo"
	"fairlead.dev/fairlead/internal/lab/frr"
	"fairlead.dev/fairlead/internal/lab/labtest"
	"fairlead.dev/fairlead/internal/lab/standalone"
	"fairlead.dev/fairlead/internal/model"
)

// controlledLab has an API server and a controller, for what agents report. It has no kubelets.
type controlledLab struct {
	*standalone.Cluster
	server *apiserver.Server
	client client.Client
	pod    *standalone.Pod
}

func newControlledLab(t *testing.T) *controlledLab {
	l := &controlledLab{Cluster: newCluster(t, standalone.Options{Nodes: 2})}
	l.pod = addPods(t, "p", l.Nodes[0])[0]
	l.server = labtest.Must(apiserver.Start(t.Context(), l.CP, apiserver.Options{}))(t)
	l.client = labtest.Must(client.New(l.server.Config, client.Options{Scheme: kube.NewScheme()}))(t)
	labtest.Must(l.CP.Start("controller", binary, "controller", "--kubeconfig", l.server.Kubeconfig, "--namespace", "kube-system", "--leader-elect=false"))(t)
	for _, node := range l.Nodes {
		labtest.Check(t, l.client.Create(t.Context(), node.Object.DeepCopy()))
	}
	for _, node := range l.Nodes {
		l.startAgent(t, node)
	}
	return l
}

func (l *controlledLab) startAgent(t *testing.T, node *standalone.Node) {
	node.Agent = labtest.Must(node.Start("agent", binary, "agent", "--kubeconfig", l.server.Kubeconfig, "--namespace", "kube-system",
		"--node-name", node.Name, "--state-dir", node.StateDir, "--key-dir", l.KeyDir))(t)
}

// create makes a dual-stack Service with the lab's pod behind it.
func (l *controlledLab) create(t *testing.T, name string, annotations map[string]string) {
	t.Helper()
	service := standalone.NewService(name, standalone.V4, standalone.V6)
	service.Annotations = annotations
	for _, object := range standalone.WithSlices(service, l.pod.Endpoint()) {
		labtest.Check(t, l.client.Create(t.Context(), object.(client.Object)))
	}
}

// await waits for a Service's Ready condition to have a reason and for check, if any, to pass.
func (l *controlledLab) await(t *testing.T, name string, reason model.Reason, check ...func(*model.Service) bool) (service *model.Service) {
	t.Helper()
	labtest.Eventually(t, fmt.Sprint(name, " to be ", reason), func() error {
		var object corev1.Service
		if err := l.client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: name}, &object); err != nil {
			return err
		}
		service = kube.Options{}.Service(&object)
		ready := meta.FindStatusCondition(object.Status.Conditions, kube.ConditionReady)
		if ready == nil || ready.Reason != string(reason) || len(check) > 0 && !check[0](service) {
			return fmt.Errorf("it has %v, %v and %v", service.Addrs(), ready, object.Annotations)
		}
		return nil
	})
	return service
}

func (l *controlledLab) awaitTraffic(t *testing.T, service *model.Service) {
	t.Helper()
	for _, addr := range service.Addrs() {
		labtest.Eventually(t, fmt.Sprint(addr, " to serve"), func() error {
			_, err := echo.Probe(t.Context(), l.Client, "tcp", netip.AddrPortFrom(addr, standalone.Port))
			return err
		})
	}
}

func (l *controlledLab) patch(t *testing.T, object client.Object, patch string) {
	t.Helper()
	labtest.Check(t, l.client.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func serviceNamed(name string) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
}

func TestWithAController(t *testing.T) {
	t.Parallel()
	l := newControlledLab(t)
	t.Run("BGP status", l.testBGPStatus)
	t.Run("DHCP", l.testDHCP)
}

// startDnsmasq has DHCPv4 clients renew every 3 s. Its leases cannot be shorter than 2 minutes.
func (l *controlledLab) startDnsmasq(t *testing.T, flags ...string) *lab.Process {
	return labtest.Must(l.Router.Start("dnsmasq", "dnsmasq", append([]string{
		"--no-daemon", "--conf-file=/dev/null", "--port=0", "--no-ping", "--interface=eth0", "--dhcp-leasefile=" + l.leaseFile(),
		"--dhcp-range=198.51.100.150,198.51.100.190,10m", "--dhcp-range=2001:db8:100::2000,2001:db8:100::2fff,10m",
		"--dhcp-option=option:T1,3", "--dhcp-option=option:T2,300",
	}, flags...)...))(t)
}

func (l *controlledLab) leaseFile() string { return filepath.Join(l.Router.Dir, "leases") }

// awaitLeases waits for the server's file to hold so many leases under a host name.
func (l *controlledLab) awaitLeases(t *testing.T, hostname string, want int) {
	t.Helper()
	labtest.Eventually(t, "the server's leases", func() error {
		leases, err := os.ReadFile(l.leaseFile())
		if strings.Count(string(leases), " "+hostname+" ") != want {
			return errors.Join(err, fmt.Errorf("want %d for %s in:\n%s", want, hostname, leases))
		}
		return err
	})
}

func (l *controlledLab) testDHCP(t *testing.T) {
	const reservedMAC = "02:00:5e:10:00:01"
	const reservedIPv6 = "--dhcp-host=id:00:03:00:01:" + reservedMAC + ",[2001:db8:100::42]"
	unaddressed := func(s *model.Service) bool { return len(s.Ingress) == 0 }
	l.create(t, "web", map[string]string{kube.AnnotationDHCP: "true"})
	l.await(t, "web", "NamespaceNotPrivileged", unaddressed)
	l.patch(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, `{"metadata":{"labels":{"fairlead.dev/privileged":"true"}}}`)
	l.await(t, "web", "DHCPWaiting", func(s *model.Service) bool { return len(s.DHCP.Leases) == 2 })

	dnsmasq := l.startDnsmasq(t, "--dhcp-host="+reservedMAC+",198.51.100.42", reservedIPv6)
	l.create(t, "fixed", map[string]string{"kube-vip.io/loadbalancerIPs": "0.0.0.0,::", "kube-vip.io/hwaddr": reservedMAC, "kube-vip.io/loadbalancerHostname": "shop"})
	web, fixed := l.await(t, "web", "Serving"), l.await(t, "fixed", "Serving")
	if got := fmt.Sprint(fixed.Addrs()); got != "[198.51.100.42 2001:db8:100::42]" || len(web.Addrs()) != 2 {
		t.Fatalf("fixed has %s, and web %v", got, web.Addrs())
	}
	l.awaitLeases(t, "web-default", 2)
	l.awaitLeases(t, "shop", 2)
	l.awaitTraffic(t, web)
	for _, node := range l.Nodes {
		if addrs := labtest.Must(node.Run(t.Context(), "ip", "address"))(t); strings.Contains(addrs, web.Addrs()[0].String()+"/") {
			t.Errorf("%s has the address on an interface:\n%s", node, addrs)
		}
	}

	// extended waits until each family's lease ends later than it did in old, on the same addresses.
	extended := func(old *model.Service, families ...model.Family) *model.Service {
		t.Helper()
		return l.await(t, "web", "Serving", func(s *model.Service) bool {
			if !slices.Equal(s.Addrs(), web.Addrs()) {
				t.Fatalf("the addresses changed from %v to %v", web.Addrs(), s.Addrs())
			}
			return !slices.ContainsFunc(families, func(f model.Family) bool {
				return !s.DHCP.Recorded(f).Expires.After(old.DHCP.Recorded(f).Expires.Add(time.Second))
			})
		})
	}
	renewed := extended(l.await(t, "web", "Serving"), model.IPv4)
	extended(renewed, model.IPv4)

	// The owner fails, and then the other agent restarts. Every client has moved or restarted by then.
	owner := labtest.Must(l.Owner(web.Addrs()[0]))(t)
	other := l.Nodes[1-slices.Index(l.Nodes, owner)]
	owner.Agent.Kill()
	moved := extended(l.await(t, "web", "Serving"), model.IPv4)
	// Expiry is in whole seconds, so the restart must come a renewal after the move for IPv6 to show it.
	renewed = extended(moved, model.IPv4)
	labtest.Check(t, other.Agent.Stop())
	l.startAgent(t, other)
	extended(renewed, model.IPv4, model.IPv6)
	l.awaitTraffic(t, web)
	if log := dnsmasq.Log(); strings.Contains(log, "DHCPRELEASE") || strings.Contains(log, "DHCPNAK") {
		t.Errorf("a lease was given up:\n%s", log)
	}

	// The server takes an address back, and offers a node's in its place. The dead agent's report still has the old one.
	labtest.Check(t, dnsmasq.Stop())
	l.startDnsmasq(t, "--dhcp-host="+reservedMAC+","+l.Nodes[0].V4.String(), reservedIPv6, "--dhcp-authoritative")
	l.await(t, "fixed", "DHCPAddressConflict", func(s *model.Service) bool { return fmt.Sprint(s.Addrs()) == "[2001:db8:100::42]" })
	labtest.Check(t, l.client.Delete(t.Context(), serviceNamed("fixed")))
	labtest.Eventually(t, "the release", func() error {
		if leases, err := os.ReadFile(l.leaseFile()); err != nil || strings.Contains(string(leases), "2001:db8:100::42") {
			return errors.Join(err, fmt.Errorf("the server has:\n%s", leases))
		}
		return nil
	})

	// A Service that stops asking for DHCP ends as one that never did. The killed agent may be the pod's, and only it
	// can program the new addresses there.
	t.Logf("restarting the agent of %s", owner)
	l.startAgent(t, owner)
	labtest.Check(t, l.client.Create(t.Context(), standalone.NewPool()))
	l.patch(t, serviceNamed("web"), `{"metadata":{"annotations":{"fairlead.dev/dhcp":null,"fairlead.dev/pool":"lan"}}}`)
	l.awaitTraffic(t, l.await(t, "web", "Serving", func(s *model.Service) bool {
		return slices.Equal(s.Addrs(), []netip.Addr{standalone.V4, standalone.V6}) && len(s.DHCP.Leases) == 0
	}))
	l.awaitLeases(t, "web-default", 0)
}

func (l *controlledLab) testBGPStatus(t *testing.T) {
	labtest.Check(t, l.server.Apply(t.Context(), `
---
{apiVersion: fairlead.dev/v1, kind: AddressPool, metadata: {name: routed}, spec: {addresses: [192.0.2.64/26, "2001:db8:200::/112"], announce: [BGP], autoAssign: false}}`))
	l.create(t, "routed", map[string]string{kube.AnnotationPool: "routed"})
	l.await(t, "routed", "NoBGPSession")

	awaitRow := func(want string) {
		t.Helper()
		labtest.Eventually(t, "kubectl to show "+want, func() error {
			table, err := l.CP.Run(t.Context(), "kubectl", "--kubeconfig", l.server.Kubeconfig, "--cache-dir", l.CP.Dir, "get", "bgppeers")
			if err == nil && !strings.Contains(strings.Join(strings.Fields(table), " "), want) {
				err = errors.New(table)
			}
			return err
		})
	}
	// Only a Secret in Fairlead's own namespace counts.
	const secret = "{apiVersion: v1, kind: Secret, metadata: {name: lan, namespace: %s}, stringData: {password: s3cret}}"
	labtest.Check(t, l.server.Apply(t.Context(), "---\n"+fmt.Sprintf(secret, "default")+`
---
{apiVersion: fairlead.dev/v1, kind: BGPPeer, metadata: {name: lan}, spec: {localASN: 64513, passwordSecret: lan, connectRetrySeconds: 2, `+lanRouter+`}}`))
	awaitRow("64512 0 4 False BGPPasswordMissing")

	labtest.Must(frr.Start(t.Context(), l.Router, frr.Peering(l.Network.Nodes, "neighbor nodes password s3cret")))(t)
	labtest.Check(t, l.server.Apply(t.Context(), "---\n"+fmt.Sprintf(secret, "kube-system")))
	l.awaitTraffic(t, l.await(t, "routed", "Serving"))
	awaitRow("64512 4 4 True Established")

	node := l.Nodes[1].Object.DeepCopy()
	labtest.Check(t, l.client.Status().Patch(t.Context(), node, client.RawPatch(types.MergePatchType, []byte(`{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`))))
	awaitRow("64512 2 4 False NodeUnreachable")
}
