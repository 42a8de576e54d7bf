{{- $role := list . "webhook" .Values.webhook }}
{{- $port := int .Values.webhook.port }}
{{- $onHost := .Values.webhook.hostNetwork | default false }}
{{- $metrics := .Values.webhook.metricsPort | default ($onHost | ternary 9811 9810) | int }}
{{- $taken := $onHost | ternary (list 10250 (.Values.agent.enabled | ternary (int .Values.agent.metricsPort) 0)) list }}
{{- if or (eq $port $metrics) (has $port $taken) (has $metrics $taken) }}
  {{- fail "webhook.port and webhook.metricsPort must differ from each other and, with webhook.hostNetwork, from agent.metricsPort and the kubelet's 10250" }}
{{- end }}
{{- if and $onHost (lt $port 1024) }}
  {{- fail "with webhook.hostNetwork, only root could listen below port 1024; choose a higher webhook.port" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podsteward-webhook
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "podsteward.labels" "webhook" }}
spec:
  replicas: {{ int .Values.webhook.replicas }}
  selector: {matchLabels: {{ include "podsteward.labels" "webhook" }}}
  {{- /* A surge pod would wait for ever where every node's host port is taken. */}}
  strategy: {rollingUpdate: {maxUnavailable: {{ $onHost | ternary 1 0 }}, maxSurge: 1}}
  template:
    {{- include "podsteward.pod" $role | nindent 4 }}
        - {name: tls, secret: {secretName: podsteward-tls}}
      {{- include "podsteward.spread" "webhook" | nindent 6 }}
      {{- if $onHost }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- else if lt $port 1024 }}
      securityContext: {sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "{{ $port }}"}]}
      {{- end }}
      terminationGracePeriodSeconds: {{ add .Values.webhook.shutdownDelaySeconds 20 }}
      containers:
        - {{- include "podsteward.container" $role | nindent 10 }}
            - {name: tls, mountPath: /etc/podsteward/tls, readOnly: true}
          args:
            - webhook
            - --listen=:{{ $port }}
            - --tls-cert-dir=/etc/podsteward/tls
            - --shutdown-delay={{ int .Values.webhook.shutdownDelaySeconds }}
            - --metrics-listen=:{{ $metrics }}
            {{- include "podsteward.args" . | nindent 12 }}
          ports:
            - {name: https, containerPort: {{ $port }}}
            - {name: metrics, containerPort: {{ $metrics }}}
          {{- include "podsteward.probes" $metrics | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  name: podsteward-webhook
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "podsteward.labels" "webhook" }}
spec:
  selector: {{ include "podsteward.labels" "webhook" }}
  ports: [{name: https, port: 443, targetPort: https}]
---
{{ include "podsteward.budget" (list . "webhook") }}
{{- with .Values.webhook.allowedCIDRs }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: podsteward-webhook, namespace: {{ quote $.Release.Namespace }}}
spec:
  podSelector: {matchLabels: {{ include "podsteward.labels" "webhook" }}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: metrics}]
    - ports: [{port: https}]
      from:
        {{- range . }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
{{- end }}
