{{- $labels := merge (include "podsteward.labels" "monitoring" | fromJson) .Values.monitoring.labels }}
{{- $metadata := dict "name" "podsteward" "namespace" .Release.Namespace "labels" $labels }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ toJson $metadata }}
spec:
  jobLabel: app.kubernetes.io/name  # The rules and the dashboard select job="podsteward".
  selector: {matchLabels: {app.kubernetes.io/name: podsteward}}
  podMetricsEndpoints: [{port: metrics, honorLabels: true}]  # Else our own namespace would replace each pod's.
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec: {{ .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ merge (dict "name" "podsteward-dashboard" "labels" (dict "grafana_dashboard" "1")) $metadata | toJson }}
data:
  podsteward.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
