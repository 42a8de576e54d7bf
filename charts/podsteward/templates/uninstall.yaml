{{- /* Its account exists only from the moment that `helm uninstall` starts. */}}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $rights := (.Files.Get "files/roles.yaml" | fromYaml).uninstall }}
{{- $role := list . "uninstall" .Values.controller }}
{{- include "podsteward.rbac" (list . "uninstall" $rights (merge (dict "helm.sh/hook-weight" "-1") $hook)) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: podsteward-uninstall
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "podsteward.labels" "uninstall" }}
  annotations: {{ merge (dict "helm.sh/hook-output-log-policy" "hook-failed") $hook | toJson }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 280  # Helm itself waits for 5 minutes.
  template:
    {{- include "podsteward.pod" $role | nindent 4 }}
        {{- include "podsteward.consulToken" . | nindent 8 }}
      restartPolicy: Never
      containers:
        - {{- include "podsteward.container" $role | nindent 10 }}
            {{- if .Values.consulToken.secretName }}
            - {name: consul, mountPath: /etc/podsteward/consul, readOnly: true}
            {{- end }}
          args: [uninstall, --yes, --pre-delete, "--steward-namespace={{ .Release.Namespace }}"]
