//go:build linux

package main

import (
	"context"
	"strings"
	"testing"
)

func TestTableInterleavesAndPairsRounds(t *testing.T) {
	var order string
	table := table{title: "Time", unit: "s"}
	for name, samples := range [][]float64{{1, 10, 4}, {3, 20, 6}} {
		table.add(string(rune('a'+name)), func(context.Context) (sample float64, _ error) {
			order += string(rune('a' + name))
			sample, samples = samples[0], samples[1:]
			return sample, nil
		})
	}
	var output strings.Builder
	if err := table.fill(t.Context(), 3); err != nil {
		t.Fatal(err)
	}
	if err := table.print(&output); err != nil {
		t.Fatal(err)
	}
	const want = "a 4.00 1.00 10.00 1.00 1.00 1.00 b 6.00 3.00 20.00 2.00 1.50 3.00"
	if got := strings.Join(strings.Fields(output.String()), " "); order != "abbaab" || !strings.HasSuffix(got, want) {
		t.Errorf("in the order %s:\n%s", order, &output)
	}
}
