{{- $role := list . "controller" .Values.controller -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podsteward-controller
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "podsteward.labels" "controller" }}
spec:
  replicas: {{ int .Values.controller.replicas }}
  selector: {matchLabels: {{ include "podsteward.labels" "controller" }}}
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  template:
    {{- include "podsteward.pod" $role | nindent 4 }}
        {{- include "podsteward.consulToken" . | nindent 8 }}
      {{- include "podsteward.spread" "controller" | nindent 6 }}
      containers:
        - {{- include "podsteward.container" $role | nindent 10 }}
            {{- if .Values.consulToken.secretName }}
            - {name: consul, mountPath: /etc/podsteward/consul, readOnly: true}
            {{- end }}
          args:
            - controller
            - --create-crds
            - --kube-api-qps={{ int .Values.controller.apiQps }}
            - --metrics-listen=:9810
            {{- include "podsteward.args" . | nindent 12 }}
          ports: [{name: metrics, containerPort: 9810}]
          {{- include "podsteward.probes" 9810 | nindent 10 }}
---
{{ include "podsteward.budget" (list . "controller") }}
