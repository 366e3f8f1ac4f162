# Prometheus alerting rules for Fairlead. See docs/observability.md.
groups:
  - name: fairlead
    rules:
      - alert: FairleadServiceNotReady
        # A Service that is scaled to nothing is its owner's affair.
        expr: max by (provider, reason) (fairlead_services{ready="false", reason!="NoBackends"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Services of the provider {{ $labels.provider }} are not ready: {{ $labels.reason }}."
          description: Find them with `fairlead status -A`, and the cure with `fairlead explain`.

      - alert: FairleadPoolNearlyFull
        expr: >-
          max by (pool, family) (fairlead_pool_addresses{state="assigned"})
          / sum by (pool, family) (max by (pool, family, state) (fairlead_pool_addresses)) > 0.9
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Pool {{ $labels.pool }} has given out {{ $value | humanizePercentage }} of its {{ $labels.family }} addresses."
          description: Add addresses to the pool, or add a pool.

      - alert: FairleadNoLeader
        expr: absent(fairlead_controller_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Fairlead controller is leading.
          description: Traffic flows, but new Services get no address. Look at the Deployment fairlead-controller.

      - alert: FairleadNodeDead
        # An agent that is cut off takes all the others for dead, so the median counts.
        expr: quantile(0.5, fairlead_liveness_nodes{health="dead"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some nodes' agents are silent, and their addresses have moved to the others.
          description: "`fairlead status` names the nodes."

      - alert: FairleadAddressesFlapping
        # One loss and return of a node shows in two of the fifteen steps.
        expr: count_over_time((increase(fairlead_agent_takeovers_total[2m]) > 0)[30m:2m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps taking addresses over."
          description: Unless Services are being made all the time, look for packet loss between the nodes, or raise agent.liveness.timeout.

      - alert: FairleadAgentStale
        expr: fairlead_source_stale_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} has not heard from the API server for {{ $value | humanizeDuration }}."
          description: It serves what it last knew, and misses new Services and backends. Its log gives the cause.

      - alert: FairleadAgentCannotProgram
        expr: rate(fairlead_agent_sync_errors_total[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The agent on {{ $labels.instance }} cannot program its data plane."
          description: "`kubectl get nodereports -o yaml` gives the error."

      - alert: FairleadPacketsLost
        # The other reasons are refusals that the operator asked for, or that clients cause.
        expr: rate(fairlead_dropped_packets_total{reason=~"node_unreachable|untranslated|kernel_error"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is dropping packets: {{ $labels.reason }}."
          description: Run `fairlead status` for the node's faults.

      - alert: FairleadBGPSessionDown
        expr: fairlead_bgp_session_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The BGP session from {{ $labels.instance }} to {{ $labels.neighbor }} is down."
          description: "`fairlead status` gives the cause."

      - alert: FairleadLeaseEnding
        expr: (fairlead_dhcp_lease_expiry_timestamp_seconds > 0) - time() < 120
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The DHCP lease of {{ $labels.namespace }}/{{ $labels.service }} has not been renewed, and is about to end."
          description: See that the DHCP server is running.

      - alert: FairleadBadManifest
        expr: fairlead_source_bad_files > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A manifest of the agent on {{ $labels.instance }} has an error."
          description: Its last good state is being served. The agent's log names the file and the line.
