rule_files: [../../../deploy/prometheus/rules.yml]
evaluation_interval: 30s

tests:
  - name: an agent is down after five minutes of silence, and not for a restart
    external_url: http://prometheus
    interval: 1m
    input_series:
      - &up {series: 'up{job="rackproof"}', values: 1x30}
      - {series: 'rackproof_node_drained{node="n1"}', values: 0x30}
      - {series: 'rackproof_node_up{node="n1"}', values: 0x9 1x20}
      - {series: 'rackproof_node_last_seen_timestamp_seconds{node="n1"}', values: 0x9 600+60x20}
      - {series: 'rackproof_node_drained{node="n2"}', values: 0x30}
      - {series: 'rackproof_node_up{node="n2"}', values: 1x4 0x3 1x20}
      - {series: 'rackproof_node_last_seen_timestamp_seconds{node="n2"}', values: 0+60x4 240x3 540+60x20}
    alert_rule_test:
      - {alertname: RackproofAgentDown, eval_time: 5m, exp_alerts: []}
      - alertname: RackproofAgentDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, symptom: agent_down, node: n1}
            exp_annotations:
              summary: n1's agent has been silent for 8m 0s
              description: The node is neither tested nor watched until its agent is back.
              command: ssh n1 pgrep -af rackproof-agent
              runbook_url: http://prometheus/user/runbook.html#rackproofagentdown
      - {alertname: RackproofManyAgentsDown, eval_time: 8m, exp_alerts: []}
      - {alertname: RackproofAgentDown, eval_time: 10m, exp_alerts: []}

  - name: an outage of the collector is one alert, and neither resolves nor fires any other
    external_url: http://prometheus
    interval: 30s
    input_series:
      # It is down from minute 5 to 25. Its agents need one more scrape to reconnect.
      - {series: 'up{job="rackproof",instance="127.0.0.1:7480"}', values: 1x9 0x39 1x20}
      - {series: 'rackproof_process_start_time_seconds', values: 0x9 stale _x39 1490x20}
      - {series: 'rackproof_node_drained{node="n1"}', values: 0x9 stale _x39 0x20}
      - {series: 'rackproof_node_up{node="n1"}', values: 1x9 stale _x39 0 1x19}
      - {series: 'rackproof_node_last_seen_timestamp_seconds{node="n1"}', values: 0+30x9 stale _x39 270 1530+30x19}
      - series: 'rackproof_regression_ratio{node="n1",workload="ib",metric="bandwidth",check="peers"}'
        values: 0.5x9 stale _x39 0.5x20
      - series: 'rackproof_fatal_error_timestamp_seconds{node="n1",device="gpu3",part="gpu",error="xid_79"}'
        values: 0x9 stale _x40 0x19
    alert_rule_test:
      - {alertname: RackproofCollectorDown, eval_time: 7m, exp_alerts: []}
      - alertname: RackproofCollectorDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The collector is down, or keeps restarting
              description: >-
                Prometheus has had no steady answer from 127.0.0.1:7480 for 3 minutes.
                Nodes left unwatched: 1. Other alerts stay as they were.
              command: collector nodes
              runbook_url: http://prometheus/user/runbook.html#rackproofcollectordown
      - {alertname: RackproofCollectorDown, eval_time: 27m, exp_alerts: []}
    promql_expr_test:
      # Every evaluation from minute 1 to 35.
      - expr: sum by (alertname) (count_over_time(ALERTS{node="n1", alertstate="firing"}[1h]))
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="RackproofRegression"}', value: 69}
          - {labels: '{alertname="RackproofGpuError"}', value: 69}
      - {expr: 'count_over_time(ALERTS{alertname="RackproofAgentDown"}[1h])', eval_time: 35m, exp_samples: []}

  - name: a collector that keeps restarting is down, although every scrape works
    interval: 30s
    input_series:
      - *up
      - {series: 'rackproof_process_start_time_seconds', values: 0+30x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="RackproofCollectorDown"}', value: 1}]

  - name: a job under another name does not pass for a healthy fleet
    external_url: http://prometheus
    interval: 1m
    input_series: [{series: 'up{job="other"}', values: 1x30}]
    alert_rule_test:
      - alertname: RackproofCollectorDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The collector is down, or keeps restarting
              description: Prometheus has no target in the job rackproof. Other alerts stay as they were.
              command: collector nodes
              runbook_url: http://prometheus/user/runbook.html#rackproofcollectordown

  - name: the collector's disk alerts under 2 GiB
    external_url: http://prometheus
    interval: 1m
    input_series:
      - *up
      - {series: rackproof_store_free_bytes, values: 3e9x9 1610612736x20}
      - {series: rackproof_store_bytes, values: 52428800x30}
    alert_rule_test:
      - {alertname: RackproofCollectorDiskFilling, eval_time: 9m, exp_alerts: []}
      - alertname: RackproofCollectorDiskFilling
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, symptom: collector_disk}
            exp_annotations:
              summary: The collector has 1.5 GiB of free disk left
              description: It stops when it cannot write. Its database takes 50 MiB.
              command: du -sh /var/lib/rackproof/collector/*
              runbook_url: http://prometheus/user/runbook.html#rackproofcollectordiskfilling

  - name: a certificate alerts while its renewal is overdue
    external_url: http://prometheus
    interval: 1m
    input_series:
      - *up
      - {series: rackproof_certificate_expiry_timestamp_seconds, values: 86400x19 9000000x10}
      - {series: rackproof_certificate_overdue, values: 0x9 1x9 0x10}
    alert_rule_test:
      - {alertname: RackproofCertificateExpiring, eval_time: 9m, exp_alerts: []}
      - alertname: RackproofCertificateExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, symptom: certificate}
            exp_annotations:
              summary: The collector's certificate ends at 1970-01-02 00:00:00 +0000 UTC
              description: It should have been renewed by now. After that time, nodes and commands cannot connect.
              command: journalctl --unit rackproof-collector --grep certificate
              runbook_url: http://prometheus/user/runbook.html#rackproofcertificateexpiring
      - {alertname: RackproofCertificateExpiring, eval_time: 22m, exp_alerts: []}
