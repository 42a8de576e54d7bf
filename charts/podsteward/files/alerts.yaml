# Prometheus rules. Each alert has a section of its name in docs/runbooks.md.
groups:
  - name: podsteward
    rules:
      - alert: PodstewardFailingOpen
        expr: sum by (name) (rate(apiserver_admission_webhook_fail_open_count{name=~".*[.]podsteward[.]io"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The API server cannot call {{ $labels.name }}, and lets pods through untouched."
          runbook: docs/runbooks.md#podstewardfailingopen
      - alert: PodstewardBlockingMeshPods
        expr: sum(rate(apiserver_admission_webhook_rejection_count{name="mesh.podsteward.io", error_type!="no_error"}[5m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Mesh pods are refused because the webhook does not answer."
          runbook: docs/runbooks.md#podstewardblockingmeshpods
      - alert: PodstewardSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(apiserver_admission_webhook_admission_duration_seconds_bucket{name=~"(pods|mesh)[.]podsteward[.]io"}[5m]))) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The webhook adds over half a second to one pod creation in a hundred."
          runbook: docs/runbooks.md#podstewardslow
      - alert: PodstewardNoLeader
        expr: absent(leader_election_master_status{name="podsteward-controller"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No controller leads, so new pods are not protected by drain, and gangs wait."
          runbook: docs/runbooks.md#podstewardnoleader
      - alert: PodstewardCertificateExpiring
        expr: min(podsteward_certificate_expiration_timestamp_seconds > 0) - time() < 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The serving certificate ends within a day."
          runbook: docs/runbooks.md#podstewardcertificateexpiring
      - alert: PodstewardReconcileErrors
        expr: sum by (controller) (rate(podsteward_reconcile_total{result="error"}[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The controller {{ $labels.controller }} keeps failing."
          runbook: docs/runbooks.md#podstewardreconcileerrors
      - alert: PodstewardStuck
        expr: max by (controller) (podsteward_stuck_keys) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The controller {{ $labels.controller }} keeps failing on {{ $value }} keys."
          runbook: docs/runbooks.md#podstewardstuck
      - alert: PodstewardSkippingWork
        expr: sum by (feature, reason) (increase(podsteward_admission_decisions_total{reason=~"Crashed|UntrustedCaller"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The webhook let pods past {{ $labels.feature }}, for the reason {{ $labels.reason }}."
          runbook: docs/runbooks.md#podstewardskippingwork
      - alert: PodstewardCacheStale
        expr: time() - max by (pod) (podsteward_watch_last_activity_timestamp_seconds{resource="pods"}) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} has heard nothing of pods for 15 minutes."
          runbook: docs/runbooks.md#podstewardcachestale
      - alert: PodstewardUnprobedPods
        expr: sum by (namespace) (podsteward_unprobed_pods) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No agent runs the liveness probes of {{ $value }} pods in {{ $labels.namespace }}."
          runbook: docs/runbooks.md#podstewardunprobedpods
      - alert: PodstewardRestartsDeferred
        expr: sum by (namespace) (podsteward_deferred_restarts) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Containers in {{ $labels.namespace }} that fail their probes have waited for a restart for 30 minutes."
          runbook: docs/runbooks.md#podstewardrestartsdeferred
      - alert: PodstewardOverdueDrains
        expr: sum by (namespace) (podsteward_overdue_drains) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} drains in {{ $labels.namespace }} have outlived their deadline."
          runbook: docs/runbooks.md#podstewardoverduedrains
      - alert: PodstewardFinalizerHoldsPods
        expr: sum by (namespace) (podsteward_finalizer_held_pods) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A finalizer keeps {{ $value }} deleted pods in {{ $labels.namespace }}."
          runbook: docs/runbooks.md#podstewardfinalizerholdspods
      - alert: PodstewardGangsWaiting
        expr: sum by (namespace) (podsteward_pending_groups) > 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "Some PodGroup or other in {{ $labels.namespace }} has been waiting for six hours."
          runbook: docs/runbooks.md#podstewardgangswaiting
      - alert: PodstewardConsulUnreachable
        expr: max(podsteward_consul_unreachable) > 0 or max(podsteward_mesh_failing_nodes) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Consul is not being told of pods, on some nodes or on all."
          runbook: docs/runbooks.md#podstewardconsulunreachable
