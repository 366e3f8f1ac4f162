#!/usr/bin/env bash
# Prints the chart, or a package of it, with its default values, as one manifest for kubectl.
set -euo pipefail

cat <<'END'
# Generated from deploy/chart by `make generate`. DO NOT EDIT.
apiVersion: v1
kind: Namespace
metadata:
  name: fairlead-system
  labels:
    pod-security.kubernetes.io/enforce: privileged
END
helm template fairlead "${1:-$(dirname "$0")/../deploy/chart}" --namespace fairlead-system --include-crds --kube-version 1.34.0 |
  grep -v -e '^ *$' -e '^# Source: ' -e 'helm.sh/chart: ' -e 'app.kubernetes.io/managed-by: Helm$' | awk '$0 != "---" || $0 != last; { last = $0 }'
