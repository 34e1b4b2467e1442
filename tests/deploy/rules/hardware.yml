rule_files: [../../../deploy/prometheus/rules.yml]

tests:
  - name: an Xid clears by itself after an hour, on a node whose clock is two hours slow
    external_url: http://prometheus
    interval: 1m
    input_series:
      - &up {series: 'up{job="rackproof"}', values: 1x120}
      - &n1 {series: 'rackproof_node_drained{node="n1"}', values: 0x120}
      - {series: 'rackproof_node_clock_skew_seconds{node="n1"}', values: -7200x120}
      - series: 'rackproof_fatal_error_timestamp_seconds{node="n1",device="gpu3",part="gpu",error="xid_79"}'
        values: _x5 -6900x115
    alert_rule_test:
      - {alertname: RackproofGpuError, eval_time: 4m, exp_alerts: []}
      - alertname: RackproofGpuError
        eval_time: 64m
        exp_alerts:
          - exp_labels: {severity: critical, symptom: gpu_error, node: n1, cause: xid_79}
            exp_annotations:
              summary: n1 had the fatal GPU error xid_79 on 1 device
              description: "gpu3: xid_79, last seen 59m 0s ago."
              command: collector drain n1 --reason 'fatal GPU error'
              runbook_url: http://prometheus/user/runbook.html#rackproofgpuerror
      - {alertname: RackproofLinkError, eval_time: 10m, exp_alerts: []}
      - {alertname: RackproofGpuError, eval_time: 71m, exp_alerts: []}

  - name: a GPU error that fails the node is one alert, for as long as the finding is open
    interval: 1m
    input_series:
      - *up
      - *n1
      - series: 'rackproof_fatal_error_timestamp_seconds{node="n1",device="gpu0",part="gpu",error="uncorrectable_ecc"}'
        values: 0x120
      - {series: 'rackproof_node_findings{node="n1"}', values: 0x4 1x94 0x20}
      - series: 'rackproof_finding_opened_timestamp_seconds{node="n1",workload="collective",check="integrity"}'
        values: _x5 300x94 stale
    promql_expr_test:
      - expr: sum by (alertname) (count_over_time(ALERTS{alertstate="firing"}[3h]))
        eval_time: 120m
        exp_samples: [{labels: '{alertname="RackproofGpuError"}', value: 104}]

  - name: an error of last week does not explain today's crash
    interval: 1m
    input_series:
      - *up
      - *n1
      - series: 'rackproof_fatal_error_timestamp_seconds{node="n1",device="gpu0",part="gpu",error="xid_79"}'
        values: -604800x5
      - {series: 'rackproof_node_findings{node="n1"}', values: 1x5}
      - series: 'rackproof_finding_opened_timestamp_seconds{node="n1",workload="collective",check="integrity"}'
        values: 0x5
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 5m
        exp_samples: [{labels: '{alertname="RackproofNodeFailing"}', value: 1}]

  - name: a link that went down alerts until it is up, and a port that was never up does not
    external_url: http://prometheus
    interval: 1m
    input_series:
      - *up
      - *n1
      - series: 'rackproof_fatal_error_timestamp_seconds{node="n1",device="mlx5_0",part="link",error="link_down"}'
        values: 0x120
      - series: 'rackproof_fatal_error_timestamp_seconds{node="n1",device="mlx5_1",part="link",error="link_down"}'
        values: 0x120
      - {series: 'rackproof_rdma_port_up{node="n1",device="mlx5_0"}', values: 1x120}
      - {series: 'rackproof_rdma_port_up{node="n1",device="mlx5_1"}', values: 0x89 1x30}
      - {series: 'rackproof_rdma_port_up{node="n1",device="mlx5_9"}', values: 0x120}
    alert_rule_test:
      - alertname: RackproofLinkError
        eval_time: 2m
        exp_alerts:
          - exp_labels: &link {severity: critical, symptom: link_error, node: n1, cause: link_down}
            exp_annotations:
              summary: n1 had the fatal link error link_down on 2 devices
              description: |-
                mlx5_0: link_down, last seen 2m 0s ago.
                mlx5_1: link_down, last seen 2m 0s ago.
              command: collector verify n1
              runbook_url: http://prometheus/user/runbook.html#rackprooflinkerror
      - alertname: RackproofLinkError
        eval_time: 89m
        exp_alerts:
          - exp_labels: *link
            exp_annotations:
              summary: n1 had the fatal link error link_down on 1 device
              description: "mlx5_1: link_down, last seen 1h 29m 0s ago."
              command: collector verify n1
              runbook_url: http://prometheus/user/runbook.html#rackprooflinkerror
      - {alertname: RackproofLinkError, eval_time: 96m, exp_alerts: []}

  - name: damaged packets that keep coming are a noisy link; old ones, a burst and congestion are not
    external_url: http://prometheus
    interval: 1m
    input_series:
      - *up
      - *n1
      - {series: 'rackproof_node_drained{node="n2"}', values: 0x120}
      - {series: 'rackproof_rdma_errors_total{node="n1",device="mlx5_0",counter="symbol_error"}', values: 500+6x30 680x30}
      - {series: 'rackproof_rdma_errors_total{node="n2",device="mlx5_0",counter="symbol_error"}', values: 9000x60}
      - {series: 'rackproof_rdma_errors_total{node="n2",device="mlx5_1",counter="symbol_error"}', values: 0x4 5000x55}
      - {series: 'rackproof_rdma_errors_total{node="n2",device="mlx5_0",counter="packet_seq_err"}', values: 0+900x60}
    alert_rule_test:
      - alertname: RackproofLinkNoisy
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, symptom: link_noisy, node: n1}
            exp_annotations:
              summary: "n1 has a noisy link: 60 errors in 10 minutes"
              description: "mlx5_0: symbol_error rose by 60."
              command: collector verify n1
              runbook_url: http://prometheus/user/runbook.html#rackprooflinknoisy
      - {alertname: RackproofLinkNoisy, eval_time: 50m, exp_alerts: []}

  - name: a probe that keeps failing alerts through a restart of the agent, and one slow reading does not
    external_url: http://prometheus
    interval: 1m
    input_series:
      - *up
      - *n1
      - {series: 'rackproof_probe_success{node="n1",probe="nvidia"}', values: 0x19 stale _ 0x7 1x20}
      - {series: 'rackproof_probe_duration_seconds{node="n1",probe="nvidia"}', values: 0+60x29}
      - {series: 'rackproof_probe_success{node="n1",probe="rdma"}', values: 1x19 0x4 1x20}
    alert_rule_test:
      - alertname: RackproofProbeFailing
        eval_time: 24m
        exp_alerts:
          - exp_labels: {severity: warning, symptom: probe_failing, node: n1, cause: nvidia}
            exp_annotations:
              summary: n1's nvidia probe is failing
              description: What it reads is not being watched. Its latest attempt has taken 24m 0s.
              command: ssh n1 rackproof-agent doctor
              runbook_url: http://prometheus/user/runbook.html#rackproofprobefailing
      - {alertname: RackproofProbeFailing, eval_time: 36m, exp_alerts: []}

  - name: a spool with a low limit alerts at half of it
    interval: 1m
    input_series:
      - *up
      - *n1
      - {series: 'rackproof_spool_bytes{node="n1"}', values: 40x4 60x4}
      - {series: 'rackproof_spool_limit_bytes{node="n1"}', values: 100x9}
    promql_expr_test:
      - {expr: 'rackproof:symptom:seen{symptom="spool_filling"}', eval_time: 3m, exp_samples: []}
      - expr: rackproof:symptom:seen{symptom="spool_filling"}
        eval_time: 8m
        exp_samples:
          - {labels: 'rackproof:symptom:seen{symptom="spool_filling", cause="backlog", node="n1"}', value: 60}

  - name: a spool alerts for a backlog that stays or for a full disk, and not for one large upload
    external_url: http://prometheus
    interval: 1m
    input_series:
      - *up
      - *n1
      - {series: 'rackproof_node_drained{node="n2"}', values: 0x120}
      - {series: 'rackproof_spool_bytes{node="n1"}', values: 3221225472x20}
      - {series: 'rackproof_spool_free_bytes{node="n1"}', values: 1e11x20}
      - {series: 'rackproof_spool_bytes{node="n2"}', values: 3221225472x9 0x10}
      - {series: 'rackproof_spool_free_bytes{node="n2"}', values: 209715200x20}
    alert_rule_test:
      - {alertname: RackproofSpoolFilling, eval_time: 9m, exp_alerts: []}
      - alertname: RackproofSpoolFilling
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, symptom: spool_filling, node: n1, cause: backlog}
            exp_annotations:
              summary: n1's spool has 3 GiB waiting for the collector
              description: An agent that cannot write to its spool cannot run jobs.
              command: ssh n1 df -h /var/lib/rackproof/agent
              runbook_url: http://prometheus/user/runbook.html#rackproofspoolfilling
          - exp_labels: {severity: warning, symptom: spool_filling, node: n2, cause: disk}
            exp_annotations:
              summary: n2's spool has 200 MiB of free disk left
              description: An agent that cannot write to its spool cannot run jobs.
              command: ssh n2 df -h /var/lib/rackproof/agent
              runbook_url: http://prometheus/user/runbook.html#rackproofspoolfilling
