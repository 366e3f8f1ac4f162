# Run with: promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy cluster, with one failover, raises nothing
    interval: 1m
    input_series:
      - {series: 'fairlead_services{provider="pool", ready="false", reason="NoBackends"}', values: 1x40}
      - {series: 'fairlead_pool_addresses{pool="lan", family="IPv4", state="assigned"}', values: 9x40}
      - {series: 'fairlead_pool_addresses{pool="lan", family="IPv4", state="available"}', values: 1x40}
      - {series: 'fairlead_pool_addresses{pool="lan", family="IPv6", state="assigned"}', values: 0x40}
      - {series: 'fairlead_pool_addresses{pool="lan", family="IPv6", state="available"}', values: 0x40}
      - {series: 'fairlead_controller_leader{instance="a"}', values: 1x40}
      - {series: 'fairlead_controller_leader{instance="b"}', values: 0x40}
      - {series: 'fairlead_liveness_nodes{health="dead"}', values: 0x19 1 0x20}
      - {series: fairlead_agent_takeovers_total, values: 0x19 500x20}
      - {series: fairlead_source_stale_seconds, values: 0x40}
      - {series: fairlead_agent_sync_errors_total, values: 0x28 1x11}
      - {series: 'fairlead_dropped_packets_total{reason="source_range"}', values: 0+6000x40}
      - {series: fairlead_bgp_session_up, values: 1x40}
      - {series: 'fairlead_dhcp_lease_expiry_timestamp_seconds{service="held"}', values: 3600x40}
      - {series: 'fairlead_dhcp_lease_expiry_timestamp_seconds{service="waiting"}', values: 0x40}
      - {series: fairlead_source_bad_files, values: 0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'fairlead_services{provider="pool", ready="false", reason="PoolExhausted"}', values: 1x40}
      - {series: 'fairlead_pool_addresses{pool="lan", family="IPv4", state="assigned"}', values: 10x40}
      - {series: 'fairlead_pool_addresses{pool="lan", family="IPv4", state="available"}', values: 1x40}
      - {series: fairlead_controller_leader, values: 0x40}
      - {series: 'fairlead_liveness_nodes{health="dead"}', values: 1x40}
      - {series: fairlead_agent_takeovers_total, values: 0+1x40}
      - {series: fairlead_source_stale_seconds, values: 0+60x40}
      - {series: fairlead_agent_sync_errors_total, values: 0+240x40}
      - {series: 'fairlead_dropped_packets_total{reason="node_unreachable"}', values: 0+6000x40}
      - {series: fairlead_bgp_session_up, values: 0x40}
      - {series: fairlead_dhcp_lease_expiry_timestamp_seconds, values: 1830x40}
      - {series: fairlead_source_bad_files, values: 1x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="FairleadServiceNotReady"}', value: 1}
          - {labels: '{alertname="FairleadPoolNearlyFull"}', value: 1}
          - {labels: '{alertname="FairleadNoLeader"}', value: 1}
          - {labels: '{alertname="FairleadNodeDead"}', value: 1}
          - {labels: '{alertname="FairleadAddressesFlapping"}', value: 1}
          - {labels: '{alertname="FairleadAgentStale"}', value: 1}
          - {labels: '{alertname="FairleadAgentCannotProgram"}', value: 1}
          - {labels: '{alertname="FairleadPacketsLost"}', value: 1}
          - {labels: '{alertname="FairleadBGPSessionDown"}', value: 1}
          - {labels: '{alertname="FairleadLeaseEnding"}', value: 1}
          - {labels: '{alertname="FairleadBadManifest"}', value: 1}
