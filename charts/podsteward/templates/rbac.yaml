{{- /* files/roles.yaml lists each role's rights, with the reason for each. */}}
{{- $roles := .Files.Get "files/roles.yaml" | fromYaml }}
{{- $roles = omit $roles "uninstall" (ternary "" "agent" .Values.agent.enabled) (ternary "" "certs" (eq .Values.certs.provider "builtin")) }}
{{- range $role, $rights := $roles }}
{{- $onHost := or (eq $role "agent") (and (eq $role "webhook") $.Values.webhook.hostNetwork) }}
{{- if and $onHost (include "podsteward.openshift" $) }}
  {{- $constraint := eq $role "agent" | ternary "privileged" "hostnetwork-v2" }}
  {{- $use := dict "apiGroups" (list "security.openshift.io") "resources" (list "securitycontextconstraints") "resourceNames" (list $constraint) "verbs" (list "use") }}
  {{- $_ := set $rights "namespace" (append $rights.namespace $use) }}
{{- end }}
{{ include "podsteward.rbac" (list $ $role $rights dict) }}
{{- end }}

{{- /* Takes (list $ role rights annotations). */}}
{{- define "podsteward.rbac" }}
{{- $namespace := (index . 0).Release.Namespace }}{{ $role := index . 1 }}{{ $rights := index . 2 }}
{{- $name := printf "podsteward-%s" $role }}
{{- $metadata := dict "name" $name "labels" (include "podsteward.labels" $role | fromJson) "annotations" (index . 3) }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ merge (dict "namespace" $namespace) $metadata | toJson }}
{{- range $kind, $rules := dict "ClusterRole" $rights.cluster "Role" $rights.namespace }}
{{- $scoped := merge (eq $kind "Role" | ternary (dict "namespace" $namespace) dict) $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $scoped }}
rules: {{ toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $scoped }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $namespace }}}]
{{- end }}
{{- end }}
