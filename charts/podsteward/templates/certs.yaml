{{- $namespace := .Release.Namespace }}
{{- if lt (int64 .Values.certs.caSeconds) (mul 3 .Values.certs.leafSeconds) }}
  {{- fail "a leaf would outlive its CA; make certs.caSeconds 3 times certs.leafSeconds or more" }}
{{- end }}
{{- if eq .Values.certs.provider "builtin" }}
{{- $role := list . "certs" .Values.certs -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podsteward-certs
  namespace: {{ quote $namespace }}
  labels: {{ include "podsteward.labels" "certs" }}
spec:
  replicas: 1
  selector: {matchLabels: {{ include "podsteward.labels" "certs" }}}
  template:
    {{- include "podsteward.pod" $role | nindent 4 }}
      containers:
        - {{- include "podsteward.container" $role | nindent 10 }}
          args:
            - certs
            - --deployment-name=podsteward-certs
            - --leaf-seconds={{ int64 .Values.certs.leafSeconds }}
            - --ca-seconds={{ int64 .Values.certs.caSeconds }}
            - --metrics-listen=:9810
            {{- include "podsteward.args" . | nindent 12 }}
          ports: [{name: metrics, containerPort: 9810}]
          {{- include "podsteward.probes" 9810 | nindent 10 }}
{{- else }}
# A CA of its own: a self-signed leaf would change the caBundle at every renewal.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: podsteward-root, namespace: {{ quote $namespace }}}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: podsteward-ca, namespace: {{ quote $namespace }}}
spec:
  isCA: true
  commonName: podsteward
  secretName: podsteward-cert-manager-ca
  duration: {{ int64 .Values.certs.caSeconds }}s
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: podsteward-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: podsteward, namespace: {{ quote $namespace }}}
spec: {ca: {secretName: podsteward-cert-manager-ca}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: podsteward, namespace: {{ quote $namespace }}}
spec:
  secretName: podsteward-tls
  dnsNames: [podsteward-webhook.{{ $namespace }}.svc]
  duration: {{ int64 .Values.certs.leafSeconds }}s
  privateKey: {algorithm: ECDSA}
  issuerRef: {name: podsteward}
{{- end }}
