# For `status`, `explain`, `check` and `uninstall`. Editing it changes nothing that runs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: podsteward
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "podsteward.labels" "config" }}
  {{- if .Values.uninstall.force }}
  annotations: {podsteward.io/force-uninstall: "true"}
  {{- end }}
data:
  config.json: {{ include "podsteward.config" . | toJson }}
{{- if not .Values.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: podsteward}
value: 1000000000
description: podsteward's own pods, which other pods' creation and deletion wait for.
{{- end }}
