version: "2"

run:
  build-tags: [lab, debiankernel, grpcnotrace]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - misspell
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      # The defaults, less QF1010, which takes a list of address families for text.
      checks: [all, -ST1000, -ST1003, -ST1016, -ST1020, -ST1021, -ST1022, -QF1010]
    depguard:
      rules:
        pure:
          files:
            - "**/internal/model/*.go"
            - "**/internal/ipam/*.go"
            - "**/internal/placement/*.go"
            - "**/internal/plan/*.go"
            - "!$test"
          list-mode: strict
          allow:
            - bytes$
            - cmp$
            - container/
            - crypto/sha256$
            - encoding
            - errors$
            - fmt$
            - hash
            - iter$
            - maps$
            - math
            - net/netip$
            - reflect$
            - regexp$
            - slices$
            - sort$
            - strconv$
            - strings$
            - time$
            - unicode
            - go4.org/netipx$
            - fairlead.dev/fairlead/internal/model$
            - fairlead.dev/fairlead/internal/placement$
        node-side:
          files:
            - "**/internal/agent/**"
            - "**/internal/announce/**"
            - "**/internal/dataplane/**"
            - "**/internal/liveness/**"
            - "**/internal/node/**"
            - "**/internal/uplink/**"
            - "!$test"
          deny:
            - {pkg: k8s.io/api/, desc: the node's side works on model values}
            - {pkg: k8s.io/client-go, desc: the node's side works on model values}
            - {pkg: sigs.k8s.io/controller-runtime, desc: the node's side works on model values}
            - {pkg: fairlead.dev/fairlead/internal/controller, desc: the node's side does not know the controller}
            - {pkg: fairlead.dev/fairlead/internal/provider, desc: the node's side does not know the controller}
        plugged-in:
          files:
            - "**/internal/announce/**"
            - "**/internal/dataplane/**"
            - "**/internal/provider/**"
            - "**/internal/source/**"
            - "!$test"
          deny:
            - {pkg: fairlead.dev/fairlead/internal/agent, desc: a part knows its contract in package node and not the loop}
            - {pkg: fairlead.dev/fairlead/internal/controller, desc: a provider knows its contract and not the loop}
            - {pkg: fairlead.dev/fairlead/internal/cli, desc: only commands import the wiring}
        product:
          files:
            - "!$test"
            - "!**/internal/lab/**"
            - "!**/test/**"
          deny:
            - {pkg: fairlead.dev/fairlead/internal/lab, desc: the lab is not part of the product}
            - {pkg: os/exec, desc: the image holds no other program}
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
