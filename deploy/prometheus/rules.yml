# Rackproof's alerts, for one collector scraped as the job `rackproof`.
#
# They work in three steps, in this order, which is why they are one group:
#   1. Each `rackproof:symptom:seen` rule finds one symptom. The thresholds are here.
#   2. All symptoms pass the same filters, for drained nodes, collector restarts and fleet-wide causes.
#   3. The alerts give what is left a severity, a delay and a text.
groups:
  - name: rackproof
    rules:
      # 1. Symptoms. Nodes with the same `symptom` and `cause` count as having the same fault.

      # Agents need a moment to reconnect, so a collector that is just back does not show the fleet yet.
      - record: rackproof:blind
        expr: |
          group(
            min_over_time(up{job="rackproof"}[1m]) == 0
            or changes(rackproof_process_start_time_seconds[1m]) > 0
            or absent(up{job="rackproof"})
          )

      - record: rackproof:symptom:seen
        labels: {symptom: regression}
        expr: max by (node) (rackproof_regression_ratio)

      # By the collector's clock, since a node's may be wrong.
      - record: rackproof:fatal_error:timestamp_seconds
        expr: |
          rackproof_fatal_error_timestamp_seconds
            - on (node) group_left () max by (node) (rackproof_node_clock_skew_seconds)
          or rackproof_fatal_error_timestamp_seconds

      # An error counts for an hour. After that it counts only while its link is still down, or while
      # the finding that it caused is open, which would otherwise be paged for as a new fault.
      - record: rackproof:fatal_error:age_seconds
        expr: |
          time() - (
            rackproof:fatal_error:timestamp_seconds > time() - 3600
            or (
              rackproof:fatal_error:timestamp_seconds{part="link"}
                and on (node, device) (rackproof_rdma_port_up == 0 or rackproof_gpu_links{state="down"} > 0)
            )
            or (
              rackproof:fatal_error:timestamp_seconds
                and abs(
                  rackproof:fatal_error:timestamp_seconds - on (node) group_left ()
                    max by (node) (rackproof_finding_opened_timestamp_seconds{check="integrity"})
                ) < 3600
            )
          )

      - record: rackproof:symptom:seen
        labels: {symptom: gpu_error}
        expr: |
          count by (node, cause) (
            label_replace(rackproof:fatal_error:age_seconds{part="gpu"}, "cause", "$1", "error", "(.*)")
          )

      - record: rackproof:symptom:seen
        labels: {symptom: link_error}
        expr: |
          count by (node, cause) (
            label_replace(rackproof:fatal_error:age_seconds{part="link"}, "cause", "$1", "error", "(.*)")
          )

      # It gives way to the three above, which say more, unless it has been paged for already.
      - record: rackproof:symptom:seen
        labels: {symptom: node_failing}
        expr: |
          max by (node) (rackproof_node_findings > 0)
            unless on (node) (
              rackproof:symptom:seen{symptom=~"regression|gpu_error|link_error"}
                unless on (node) ALERTS{alertname="RackproofNodeFailing", alertstate="firing"}
            )

      # Only the counters of damaged packets. Retransmissions and drops rise on any busy fabric.
      - record: rackproof:damage:increase10m
        expr: |
          increase(
            rackproof_rdma_errors_total{
              counter=~"symbol_error|port_rcv_errors|link_error_recovery|.*(crc|fcs|symbol_err).*"
            }[10m]
          ) > 10

      - record: rackproof:symptom:seen
        labels: {symptom: link_noisy}
        expr: max by (node) (rackproof:damage:increase10m)

      - record: rackproof:symptom:seen
        labels: {symptom: agent_down}
        expr: |
          max by (node) (time() - rackproof_node_last_seen_timestamp_seconds) > 300
            and on (node) rackproof_node_up == 0

      # Eight days allow for a weekly run.
      - record: rackproof:symptom:seen
        labels: {symptom: results_stale, cause: old}
        expr: max by (node) (time() - (rackproof_node_last_tested_timestamp_seconds != 0)) > 8 * 86400

      # When a node was first seen untested. The rule remembers that by reading its own last value.
      - record: rackproof:untested_since:timestamp_seconds
        expr: |
          (
            last_over_time(rackproof:untested_since:timestamp_seconds[1h])
            or max by (node) (rackproof_node_last_tested_timestamp_seconds) + time()
          ) and on (node) rackproof_node_last_tested_timestamp_seconds == 0
          or (rackproof:untested_since:timestamp_seconds and on () rackproof:blind)

      # Two days allow for a nightly run.
      - record: rackproof:symptom:seen
        labels: {symptom: results_stale, cause: never}
        expr: time() - rackproof:untested_since:timestamp_seconds > 2 * 86400

      - record: rackproof:symptom:seen
        labels: {symptom: probe_failing}
        expr: count by (node, cause) (label_replace(rackproof_probe_success == 0, "cause", "$1", "probe", "(.*)"))

      - record: rackproof:symptom:seen
        labels: {symptom: spool_filling, cause: backlog}
        expr: |
          max by (node) (rackproof_spool_bytes) > 2 ^ 30
          or max by (node) (rackproof_spool_bytes) > max by (node) (rackproof_spool_limit_bytes) / 2

      - record: rackproof:symptom:seen
        labels: {symptom: spool_filling, cause: disk}
        expr: min by (node) (rackproof_spool_free_bytes) < 2 ^ 30

      - record: rackproof:symptom:seen
        labels: {symptom: fleet_regression}
        expr: max by (about) (rackproof_shared_regression_ratio{about="fleet"})

      - record: rackproof:symptom:seen
        labels: {symptom: fabric_fault}
        expr: |
          min by (about, subject) (rackproof_shared_finding_opened_timestamp_seconds{about=~"switch|path|group"})

      - record: rackproof:symptom:seen
        labels: {symptom: software_fault}
        expr: min by (about, subject) (rackproof_shared_finding_opened_timestamp_seconds{about="software"})

      - record: rackproof:symptom:seen
        labels: {symptom: schedule_failing}
        expr: max by (schedule) (rackproof_schedule_failures > 0) unless on (schedule) rackproof_schedule_paused == 1

      - record: rackproof:symptom:seen
        labels: {symptom: collector_disk}
        expr: min(rackproof_store_free_bytes) < 2 * 2 ^ 30

      - record: rackproof:symptom:seen
        labels: {symptom: certificate}
        expr: min(rackproof_certificate_expiry_timestamp_seconds) and max(rackproof_certificate_overdue) == 1

      - record: rackproof:symptom:seen
        labels: {symptom: drain_held_back}
        expr: max(rackproof_slurm_drains{state="held_back"}) > 0

      - record: rackproof:symptom:seen
        labels: {symptom: drain_failing}
        expr: group(rackproof_slurm_up == 0 or rackproof_slurm_drains{state=~"draining|resuming|unknown"} > 0)

      # 2. Filters.

      # Drained and retired nodes are left out. While we are blind every symptom keeps its last value,
      # so that a restart neither resolves the alerts nor fires them again.
      - record: rackproof:symptom:standing
        expr: |
          (
            rackproof:symptom:seen{node=""}
            or (rackproof:symptom:seen and on (node) rackproof_node_drained == 0)
          ) unless on () rackproof:blind
          or (rackproof:symptom:standing and on () rackproof:blind)

      - record: rackproof:nodes:in_service
        expr: count(rackproof_node_drained == 0) or (rackproof:nodes:in_service and on () rackproof:blind)

      # A fault is widespread from five nodes and a tenth of the fleet.
      - record: rackproof:symptom:widespread
        expr: |
          count by (symptom, cause, about) (
            rackproof:symptom:standing{
              symptom!~"fleet_regression|software_fault|schedule_failing|collector_disk|certificate|drain_held_back|drain_failing"
            }
          ) >= 5 >= scalar(rackproof:nodes:in_service) / 10

      # An alert that was firing before its fault spread goes on, since ending it would read as a repair.
      - record: rackproof:symptom:isolated
        expr: |
          (rackproof:symptom:standing unless on (symptom, cause, about) rackproof:symptom:widespread)
          or (
            rackproof:symptom:standing and on (symptom, cause, node, about, subject) ALERTS{alertstate="firing"}
          )

      # 3. Alerts.

      - alert: RackproofRegression
        expr: rackproof:symptom:isolated{symptom="regression"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} is slow: its results are up to {{ humanizePercentage $value }} worse"
          # One line for each slow series, the worst first. It serves the findings that blame no node too.
          description: &slow_series |-
            {{- define "rackproof_quantity" }}
              {{- if eq .Labels.unit "bytes/s" }}{{ humanize .Value | reReplaceAll "([a-zA-Z]?)$" " ${1}B/s" }}
              {{- else if eq .Labels.unit "bytes" }}{{ humanize1024 .Value | reReplaceAll "([a-zA-Z]*)$" " ${1}B" }}
              {{- else if eq .Labels.unit "seconds" }}{{ humanize .Value | reReplaceAll "([a-zA-Z]?)$" " ${1}s" }}
              {{- else if eq .Labels.unit "ratio" }}{{ humanizePercentage .Value }}
              {{- else }}{{ humanize .Value }}{{ if ne .Labels.unit "1" }} {{ .Labels.unit }}{{ end }}
              {{- end }}
            {{- end }}
            {{- $name := "rackproof_regression" }}{{ if $labels.about }}{{ $name = "rackproof_shared_regression" }}{{ end }}
            {{- $whose := printf "node=%q, about=%q, subject=%q" $labels.node $labels.about $labels.subject }}
            {{- range $index, $series := printf "sort_desc(topk(8, %s_ratio{%s}))" $name $whose | query }}
              {{- if $index }}{{ "\n" }}{{ end }}
              {{- $which := printf "%s, workload=%q, metric=%q, check=%q, device=%q" $whose .Labels.workload .Labels.metric .Labels.check .Labels.device }}
              {{- .Labels.workload }} {{ .Labels.metric }}{{ with .Labels.device }} on {{ . }}{{ end }} is
              {{- range printf "%s_value{%s}" $name $which | query }} {{ template "rackproof_quantity" . }},{{ end }}
              {{- " " }}{{ humanizePercentage .Value }} worse than {{ if eq .Labels.check "history" }}the baseline of{{ else }}the peers'{{ end }}
              {{- range printf "%s_reference{%s}" $name $which | query }} {{ template "rackproof_quantity" . }}{{ end }}.
            {{- else }}
              {{- range $index, $finding := printf "rackproof_shared_finding_opened_timestamp_seconds{%s}" $whose | query }}
                {{- if $index }}{{ "\n" }}{{ end }}
                {{- .Labels.workload }} has failed its {{ .Labels.check }} check since {{ (toTime .Value).Format "2006-01-02 15:04 MST" }}.
              {{- else }}The figures will be back when the collector is.
              {{- end }}
            {{- end }}
          command: collector explain {{ $labels.node }}
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofregression"

      - alert: RackproofNodeFailing
        expr: rackproof:symptom:isolated{symptom="node_failing"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} is failing: {{ $value }} open finding{{ if ne $value 1.0 }}s{{ end }}"
          description: |-
            {{- range $index, $finding := printf "sort(bottomk(8, rackproof_finding_opened_timestamp_seconds{node=%q}))" $labels.node | query }}
              {{- if $index }}{{ "\n" }}{{ end }}
              {{- .Labels.workload }}{{ with .Labels.device }} on {{ . }}{{ end }} has failed its {{ .Labels.check }} check since {{ (toTime .Value).Format "2006-01-02 15:04 MST" }}.
            {{- else }}The figures will be back when the collector is.
            {{- end }}
          command: collector explain {{ $labels.node }}
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofnodefailing"

      # Alerts on telemetry keep firing for a while, to bridge a restart of the agent.
      - alert: RackproofGpuError
        expr: rackproof:symptom:isolated{symptom="gpu_error"}
        for: 1m
        keep_firing_for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} had the fatal GPU error {{ $labels.cause }} on {{ $value }} device{{ if ne $value 1.0 }}s{{ end }}"
          description: &fatal_errors |-
            {{- range $index, $error := printf "rackproof:fatal_error:age_seconds{node=%q, error=%q}" $labels.node $labels.cause | query | sortByLabel "device" }}
              {{- if $index }}{{ "\n" }}{{ end }}
              {{- with .Labels.device }}{{ . }}: {{ end }}{{ .Labels.error }}, last seen {{ humanizeDuration .Value }} ago.
            {{- else }}The figures will be back when the collector is.
            {{- end }}
          command: collector drain {{ $labels.node }} --reason 'fatal GPU error'
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofgpuerror"

      - alert: RackproofLinkError
        expr: rackproof:symptom:isolated{symptom="link_error"}
        for: 1m
        keep_firing_for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} had the fatal link error {{ $labels.cause }} on {{ $value }} device{{ if ne $value 1.0 }}s{{ end }}"
          description: *fatal_errors
          command: collector verify {{ $labels.node }}
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackprooflinkerror"

      - alert: RackproofLinkNoisy
        expr: rackproof:symptom:isolated{symptom="link_noisy"}
        for: 15m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.node }} has a noisy link: {{ printf "%.0f" $value }} errors in 10 minutes'
          description: |-
            {{- range $index, $counter := printf "sort_desc(topk(8, rackproof:damage:increase10m{node=%q}))" $labels.node | query }}
              {{- if $index }}{{ "\n" }}{{ end }}
              {{- .Labels.device }}: {{ .Labels.counter }} rose by {{ printf "%.0f" .Value }}.
            {{- else }}The figures will be back when the collector is.
            {{- end }}
          command: collector verify {{ $labels.node }}
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackprooflinknoisy"

      - alert: RackproofAgentDown
        expr: rackproof:symptom:isolated{symptom="agent_down"}
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}'s agent has been silent for {{ humanizeDuration $value }}"
          description: The node is neither tested nor watched until its agent is back.
          command: ssh {{ $labels.node }} pgrep -af rackproof-agent
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofagentdown"

      - alert: RackproofResultsStale
        expr: rackproof:symptom:isolated{symptom="results_stale"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.node }} {{ if eq $labels.cause "never" }}has never been tested, and has waited
            {{- else }}has not been tested{{ end }} for {{ humanizeDuration $value }}
          description: No schedule reaches it, or it is skipped each time. A fault on it would go unnoticed.
          command: collector verify {{ $labels.node }}
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofresultsstale"

      - alert: RackproofProbeFailing
        expr: rackproof:symptom:isolated{symptom="probe_failing"}
        for: 15m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}'s {{ $labels.cause }} probe is failing"
          description: >-
            What it reads is not being watched.
            {{- range printf "rackproof_probe_duration_seconds{node=%q, probe=%q}" $labels.node $labels.cause | query }}
            Its latest attempt has taken {{ humanizeDuration .Value }}.{{ end }}
          command: ssh {{ $labels.node }} rackproof-agent doctor
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofprobefailing"

      - alert: RackproofSpoolFilling
        expr: rackproof:symptom:isolated{symptom="spool_filling"}
        for: 15m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.node }}'s spool has {{ humanize1024 $value | reReplaceAll "([a-zA-Z]*)$" " ${1}B" }}
            {{ if eq $labels.cause "disk" }}of free disk left{{ else }}waiting for the collector{{ end }}
          description: An agent that cannot write to its spool cannot run jobs.
          command: ssh {{ $labels.node }} df -h /var/lib/rackproof/agent
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofspoolfilling"

      - alert: RackproofFleetRegression
        expr: rackproof:symptom:isolated{symptom="fleet_regression"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The whole fleet is slow, by up to {{ humanizePercentage $value }} against its baseline
          description: *slow_series
          command: collector runs
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackprooffleetregression"

      - alert: RackproofFabricFault
        expr: rackproof:symptom:isolated{symptom="fabric_fault"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.about }} {{ $labels.subject }} is slow or failing, and no single node is to blame
          description: *slow_series
          command: collector runs
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackprooffabricfault"

      - alert: RackproofSoftwareFault
        expr: rackproof:symptom:isolated{symptom="software_fault"}
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The runtime {{ $labels.subject }} is slow or failing, and no node is to blame
          description: *slow_series
          command: collector runs
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofsoftwarefault"

      - alert: RackproofScheduleFailing
        expr: rackproof:symptom:isolated{symptom="schedule_failing"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The schedule {{ $labels.schedule }} has failed {{ if eq $value 1.0 }}once{{ else }}{{ $value }} times in a row{{ end }}
          description: It could not start, was still running from the time before, or measured nothing.
          command: collector schedules list
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofschedulefailing"

      - alert: RackproofDrainHeldBack
        expr: rackproof:symptom:isolated{symptom="drain_held_back"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The cap on drains keeps {{ $value }} bad node{{ if gt $value 1.0 }}s{{ end }} in service in Slurm
          description: >-
            {{- range $index, $one := query "rackproof_node_slurm_drain{state='held_back'}" | sortByLabel "node" }}
            {{- if lt $index 20 }}{{ if $index }}, {{ end }}{{ .Labels.node }}
            {{- else if eq $index 20 }} and others{{ end }}
            {{- end }} can still get jobs.
            {{- range query "rackproof_slurm_drain_limit" }} The cap is {{ .Value }}.{{ end }}
          command: sinfo --list-reasons --format='%N %E'
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofdrainheldback"

      # The delay leaves time for a health check to do what the collector may not.
      - alert: RackproofDrainFailing
        expr: rackproof:symptom:isolated{symptom="drain_failing"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Rackproof cannot drain or resume nodes in Slurm
          description: >-
            {{- range query "rackproof_slurm_up == 0" }}The collector cannot check Slurm's nodes. {{ end }}
            {{- range query "rackproof_slurm_drains{state='draining'} > 0" }}Waiting to be drained: {{ .Value }}. {{ end }}
            {{- range query "rackproof_slurm_drains{state='resuming'} > 0" }}Waiting to be resumed: {{ .Value }}. {{ end }}
            {{- range query "rackproof_slurm_drains{state='unknown'} > 0" }}Unknown to Slurm: {{ .Value }}. {{ end -}}
            The collector's log says why.
          command: journalctl --unit rackproof-collector --grep Slurm
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofdrainfailing"

      - alert: RackproofManyAgentsDown
        expr: rackproof:symptom:widespread{symptom="agent_down"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} agents are down"
          description: &some_of_them |-
            {{- range $index, $one := printf "rackproof:symptom:standing{symptom=%q, cause=%q, about=%q}" $labels.symptom $labels.cause $labels.about | query | sortByLabel "subject" | sortByLabel "node" }}
              {{- if lt $index 20 }}{{ if $index }}, {{ end }}{{ .Labels.node }}{{ .Labels.subject }}
              {{- else if eq $index 20 }} and others{{ end }}
            {{- end }}
            {{- range query "rackproof:nodes:in_service" }}, of {{ .Value }} nodes in service.{{ end }}
          command: collector nodes
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofmanyagentsdown"

      - alert: RackproofManyFailures
        expr: rackproof:symptom:widespread{symptom=~"regression|node_failing|gpu_error|link_error|fabric_fault"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: &how_many >-
            {{ $value }} {{ if $labels.about }}{{ $labels.about }} findings{{ else }}nodes{{ end }} share one symptom:
            {{ reReplaceAll "_" " " $labels.symptom }}{{ with $labels.cause }} ({{ . }}){{ end }}
          description: *some_of_them
          command: collector nodes --drift
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofmanyfailures"

      - alert: RackproofManyWarnings
        expr: rackproof:symptom:widespread{symptom=~"link_noisy|results_stale|probe_failing|spool_filling"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: *how_many
          description: *some_of_them
          command: '{{ if eq $labels.symptom "results_stale" }}collector schedules list{{ else }}collector nodes --drift{{ end }}'
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofmanywarnings"

      - alert: RackproofCollectorDiskFilling
        expr: rackproof:symptom:isolated{symptom="collector_disk"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The collector has {{ humanize1024 $value | reReplaceAll "([a-zA-Z]*)$" " ${1}B" }} of free disk left
          description: >-
            It stops when it cannot write.
            {{- range query "rackproof_store_bytes" }}
            Its database takes {{ humanize1024 .Value | reReplaceAll "([a-zA-Z]*)$" " ${1}B" }}.{{ end }}
          command: du -sh /var/lib/rackproof/collector/*
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofcollectordiskfilling"

      - alert: RackproofCertificateExpiring
        expr: rackproof:symptom:isolated{symptom="certificate"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The collector's certificate ends at {{ humanizeTimestamp $value }}
          description: It should have been renewed by now. After that time, nodes and commands cannot connect.
          command: journalctl --unit rackproof-collector --grep certificate
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofcertificateexpiring"

      - alert: RackproofCollectorDown
        expr: rackproof:blind
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The collector is down, or keeps restarting
          description: >-
            {{ range query "up{job='rackproof'}" }}Prometheus has had no steady answer from {{ .Labels.instance }} for 3 minutes.
            {{- else }}Prometheus has no target in the job rackproof.{{ end }}
            {{ range query "rackproof:nodes:in_service" }}Nodes left unwatched: {{ .Value }}. {{ end -}}
            Other alerts stay as they were.
          command: collector nodes
          runbook_url: "{{ $externalURL }}/user/runbook.html#rackproofcollectordown"
