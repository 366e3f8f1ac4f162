//go:build lab && linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"fairlead.dev/fairlead/internal/lab"
	"fairlead.dev/fairlead/internal/lab/cluster"
	"fairlead.dev/fairlead/internal/lab/labtest"
)

// TestRelease removes Fairlead, and installs it again from what `make dist` wrote outside the source tree.
func TestRelease(t *testing.T) {
	const version, chartVersion = "v9.8.7", "9.8.7"
	ctx, root, dist, bin := t.Context(), labtest.Must(lab.SourceRoot())(t), t.TempDir(), t.TempDir()
	runIn := func(dir, program string, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOBIN="+bin, "CGO_ENABLED=0")
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, output)
		}
		return string(output)
	}
	// Other platforms or build flags would compile everything again.
	platform := "linux-" + runtime.GOARCH
	runIn(root, "make", "dist", "VERSION="+version, "DIST="+dist, "BIN="+bin,
		"PLATFORMS="+platform, "ARCHS="+runtime.GOARCH, "DIST_IMAGES=fairlead", "BUILD_FLAGS=")
	checked := runIn(dist, "sha256sum", "--check", "SHA256SUMS")
	if files := labtest.Must(os.ReadDir(dist))(t); strings.Count(checked, "\n") != len(files)-1 {
		t.Errorf("the checksums cover\n%sbut there are %s", checked, files)
	}
	released := filepath.Join(dist, "fairlead-"+platform)
	if got := runIn(dist, released, "version"); !strings.Contains(got, version) {
		t.Errorf("the binary says %q", got)
	}
	runIn(root, "go", "install", "-ldflags=-s -w", "./cmd/fairlead")
	runIn(dist, filepath.Join(bin, "fairlead"), "version")

	labtest.Must(shared.Run(ctx, "helm", "uninstall", "fairlead", "--namespace", cluster.Namespace, "--cascade=foreground", "--wait"))(t)
	labtest.Check(t, shared.LoadArchive(ctx, filepath.Join(dist, "fairlead-image.tar")))
	labtest.Check(t, shared.InstallChart(ctx, filepath.Join(dist, "fairlead-"+chartVersion+".tgz")))
	b := expose(t)
	b.awaitServing(onEveryNode, outside()...)

	got := labtest.Must(shared.Kubectl(ctx, "exec", "--namespace", cluster.Namespace, "daemonset/fairlead-agent", "--", "fairlead", "version"))(t)
	if !strings.Contains(got, version) {
		t.Errorf("the agent says %q", got)
	}
	if got := labtest.Must(shared.Run(ctx, released, "status", "--all-namespaces"))(t); !strings.Contains(got, b.addrs()[0].String()) {
		t.Errorf("the status lacks %s:\n%s", b.addrs()[0], got)
	}
}
