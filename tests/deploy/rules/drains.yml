rule_files: [../../../deploy/prometheus/rules.yml]

tests:
  - name: the cap alerts while it holds nodes back, and not when it is merely reached
    external_url: http://prometheus
    interval: 1m
    input_series:
      - &up {series: 'up{job="rackproof"}', values: 1x60}
      - {series: rackproof_slurm_drain_limit, values: 3x60}
      - {series: 'rackproof_slurm_drains{state="drained"}', values: 3x60}
      - {series: 'rackproof_slurm_drains{state="held_back"}', values: 0x4 2x4 1x4 0x10}
      - {series: 'rackproof_node_slurm_drain{node="n1", state="drained"}', values: 1x60}
      - {series: 'rackproof_node_slurm_drain{node="n4", state="held_back"}', values: _x5 1x4 stale}
      - {series: 'rackproof_node_slurm_drain{node="n5", state="held_back"}', values: _x5 1x9 stale}
    alert_rule_test:
      - {alertname: RackproofDrainHeldBack, eval_time: 4m, exp_alerts: []}
      - alertname: RackproofDrainHeldBack
        eval_time: 7m
        exp_alerts:
          - exp_labels: &held_back {severity: critical, symptom: drain_held_back}
            exp_annotations:
              summary: The cap on drains keeps 2 bad nodes in service in Slurm
              description: n4, n5 can still get jobs. The cap is 3.
              command: sinfo --list-reasons --format='%N %E'
              runbook_url: http://prometheus/user/runbook.html#rackproofdrainheldback
      - alertname: RackproofDrainHeldBack
        eval_time: 12m
        exp_alerts:
          - exp_labels: *held_back
            exp_annotations:
              summary: The cap on drains keeps 1 bad node in service in Slurm
              description: n5 can still get jobs. The cap is 3.
              command: sinfo --list-reasons --format='%N %E'
              runbook_url: http://prometheus/user/runbook.html#rackproofdrainheldback
      - {alertname: RackproofDrainHeldBack, eval_time: 16m, exp_alerts: []}

  - name: a drain has 15 minutes to be carried out, and so has Slurm to answer
    external_url: http://prometheus
    interval: 1m
    input_series:
      - *up
      - {series: rackproof_slurm_up, values: 1x29 0x19 1x10}
      - {series: 'rackproof_slurm_drains{state="draining"}', values: 2x19 0x40}
      - {series: 'rackproof_slurm_drains{state="unknown"}', values: 1x19 0x40}
      - {series: 'rackproof_slurm_drains{state="overruled"}', values: 1x60}
    alert_rule_test:
      - {alertname: RackproofDrainFailing, eval_time: 14m, exp_alerts: []}
      - alertname: RackproofDrainFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: &failing {severity: warning, symptom: drain_failing}
            exp_annotations:
              summary: Rackproof cannot drain or resume nodes in Slurm
              description: "Waiting to be drained: 2. Unknown to Slurm: 1. The collector's log says why."
              command: journalctl --unit rackproof-collector --grep Slurm
              runbook_url: http://prometheus/user/runbook.html#rackproofdrainfailing
      - {alertname: RackproofDrainFailing, eval_time: 40m, exp_alerts: []}
      - alertname: RackproofDrainFailing
        eval_time: 47m
        exp_alerts:
          - exp_labels: *failing
            exp_annotations:
              summary: Rackproof cannot drain or resume nodes in Slurm
              description: The collector cannot check Slurm's nodes. The collector's log says why.
              command: journalctl --unit rackproof-collector --grep Slurm
              runbook_url: http://prometheus/user/runbook.html#rackproofdrainfailing
      - {alertname: RackproofDrainFailing, eval_time: 51m, exp_alerts: []}
