{{- $role := list . "webhook" .Values.webhook -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podsteward-webhook
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "podsteward.labels" "webhook" }}
spec:
  replicas: {{ int .Values.webhook.replicas }}
  selector: {matchLabels: {{ include "podsteward.labels" "webhook" }}}
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  template:
    {{- include "podsteward.pod" $role | nindent 4 }}
        - {name: tls, secret: {secretName: podsteward-tls}}
      {{- include "podsteward.spread" "webhook" | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.webhook.shutdownDelaySeconds 20 }}
      containers:
        - {{- include "podsteward.container" $role | nindent 10 }}
            - {name: tls, mountPath: /etc/podsteward/tls, readOnly: true}
          args:
            - webhook
            - --listen=:{{ int .Values.webhook.port }}
            - --tls-cert-dir=/etc/podsteward/tls
            - --shutdown-delay={{ int .Values.webhook.shutdownDelaySeconds }}
            - --metrics-listen=:9810
            {{- include "podsteward.args" . | nindent 12 }}
          ports:
            - {name: https, containerPort: {{ int .Values.webhook.port }}}
            - {name: metrics, containerPort: 9810}
          {{- include "podsteward.probes" 9810 | nindent 10 }}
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
