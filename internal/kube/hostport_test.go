package kube

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"fairlead.dev/fairlead/internal/model"
)

func TestHostPortNodes(t *testing.T) {
	node := func(labels ...string) *model.Node {
		n := &model.Node{Labels: map[string]string{corev1.LabelOSStable: "linux"}}
		for _, label := range labels {
			key, value, _ := strings.Cut(label, "=")
			n.Labels[key] = value
		}
		return n
	}
	const on, off, inA = k3sEnableLabel + "=true", k3sEnableLabel + "=no", k3sPoolLabel + "=a"
	for name, test := range map[string]struct {
		pool  string
		nodes map[string]*model.Node
		want  []string
	}{
		"all Linux nodes":             {"", map[string]*model.Node{"a": node(), "w": node(corev1.LabelOSStable + "=windows")}, []string{"a"}},
		"a pool needs enablelb":       {"a", map[string]*model.Node{"a": node(inA), "b": node()}, []string{"a", "b"}},
		"any value makes it an order": {"", map[string]*model.Node{"a": node(off), "b": node()}, nil},
		"no pool takes every pool":    {"", map[string]*model.Node{"a": node(on, inA), "b": node(on), "c": node()}, []string{"a", "b"}},
		"both spellings of a pool": {"a", map[string]*model.Node{
			"a": node(on, inA), "b": node(on, k3sPoolLabelPrefix+"a=true"), "c": node(on, k3sPoolLabel+"=b"), "d": node(inA),
		}, []string{"a", "b"}},
	} {
		selectors := HostPortNodes(map[string]string{k3sPoolLabel: test.pool}, test.nodes)
		var got []string
		for name, node := range test.nodes {
			if selectors.Matches(node.Labels) {
				got = append(got, name)
			}
		}
		if slices.Sort(got); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestHostPortTolerations(t *testing.T) {
	want := []corev1.Toleration{{Key: "edge", Operator: "Equal", Value: "yes", Effect: "NoSchedule"}, {Operator: "Exists"}}
	for _, text := range []string{
		`[{"key": "edge", "value": "yes", "effect": "NoSchedule"}, {"operator": "Exists"}]`,
		"- key: edge\r\n  value: \"yes\"\r\n  effect: NoSchedule\r\n- operator: Exists\r\n",
	} {
		got, err := HostPortSchedulingOf(map[string]string{k3sTolerationsAnnotation: text})
		if diff := cmp.Diff(want, got.Tolerations); err != nil || diff != "" {
			t.Errorf("%q: %v\n%s", text, err, diff)
		}
	}
	for text, cause := range map[string]string{
		`{"key": "a"}`:                     "not a JSON or YAML list",
		`[{"kye": "a"}]`:                   "kye",
		`[{"value": "a"}]`:                 "empty key",
		`[{"key": "a b"}]`:                 "valid key",
		`[{"key": "a", "operator": "In"}]`: "operator",
		`[{"key": "a", "operator": "Exists", value: b}]`: "no value",
		`[{"key": "a", "effect": "Never"}]`:              "effect",
		`[{"key": "a", "tolerationSeconds": 5}]`:         "NoExecute",
		strings.Repeat(" ", maxTolerationsSize+1):        "longer",
	} {
		if _, err := HostPortSchedulingOf(map[string]string{k3sTolerationsAnnotation: text}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.40q: got %v, want an error about %q", text, err, cause)
		}
	}
}

func TestHostPortPriorityClass(t *testing.T) {
	if got, _ := HostPortSchedulingOf(nil); got.PriorityClass != nil {
		t.Errorf("got class %q with no annotation", *got.PriorityClass)
	}
	for text, want := range map[string]string{"": "", " high ": "high"} {
		got, err := HostPortSchedulingOf(map[string]string{k3sPriorityClassAnnotation: text})
		if err != nil || got.PriorityClass == nil || *got.PriorityClass != want {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
	if _, err := HostPortSchedulingOf(map[string]string{k3sPriorityClassAnnotation: "Very High"}); err == nil {
		t.Error("an impossible name was accepted")
	}
}

func FuzzTolerations(f *testing.F) {
	f.Add(`[{"key": "edge", "operator": "Exists"}]`)
	f.Fuzz(func(t *testing.T, text string) {
		tolerations, _ := parseTolerations(text)
		for _, toleration := range tolerations {
			if toleration.Key == "" && toleration.Operator != corev1.TolerationOpExists {
				t.Errorf("%q gave %+v, which the API server would refuse", text, toleration)
			}
		}
	})
}
