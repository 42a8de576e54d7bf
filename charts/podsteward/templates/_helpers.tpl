{{/* Names are fixed: a cluster has one podsteward, and its commands look its objects up by name. */}}

{{- define "podsteward.image" -}}
{{- if not (kindIs "string" .Values.image.tag) -}}
{{- fail "image.tag is a number, and 1.0 or 0123456 would then name another image: quote it, or use --set-string" -}}
{{- end -}}
{{ .Values.image.repository }}{{ with .Values.image.digest }}@{{ . }}{{ else }}:{{ .Values.image.tag }}{{ end }}
{{- end }}

{{/* Not empty on OpenShift, which gives each namespace its own range of user IDs. */}}
{{- define "podsteward.openshift" -}}
{{- if or .Values.openshift (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}true{{ end }}
{{- end }}

{{/* Takes a role. */}}
{{- define "podsteward.labels" -}}
{{ dict "app.kubernetes.io/name" "podsteward" "app.kubernetes.io/component" . | toJson }}
{{- end }}

{{/* The configuration that every role reads, as JSON. */}}
{{- define "podsteward.config" -}}
{{- $config := deepCopy (.Values.config | default dict) }}
{{- if ne ($config.namespace | default .Release.Namespace) .Release.Namespace }}
  {{- fail "config.namespace differs from the release's namespace; remove it" }}
{{- end }}
{{- if not .Values.agent.enabled }}
  {{- $liveness := $config.liveness | default dict }}
  {{- if not (hasKey $liveness "mode") }}{{ $_ := set $config "liveness" (set $liveness "mode" "off") }}{{ end }}
{{- end }}
{{- $drain := merge (dict) ($config.drain | default dict) }}
{{- if gt (kindIs "invalid" $drain.seconds | ternary 5 $drain.seconds | int) ($drain.deadlineSeconds | default 90 | int) }}
  {{- fail "config.drain.seconds is beyond config.drain.deadlineSeconds, so no drain could finish; lower it, or raise the deadline" }}
{{- end }}
{{- $mesh := $config.mesh | default dict }}
{{- $_ := set $mesh "initImage" ($mesh.initImage | default (include "podsteward.image" .)) }}
{{- if .Values.consulToken.secretName }}
  {{- $_ := set $mesh "tokenFile" "/etc/podsteward/consul/token" }}
{{- end }}
{{- $gang := $config.gang | default dict }}
{{- $_ := set $gang "placeholderImage" ($gang.placeholderImage | default (include "podsteward.image" .)) }}
{{- merge (dict "namespace" .Release.Namespace "mesh" $mesh "gang" $gang) (omit $config "namespace" "mesh" "gang") | toJson }}
{{- end }}

{{/*
What every pod of ours has in common. Takes (list $ role values).
The configuration rides on the pod itself. A change therefore rolls the pods, and a bad one never
reaches a pod that runs well.
*/}}
{{- define "podsteward.pod" -}}
{{- $ := index . 0 }}{{ $role := index . 1 }}{{ $values := index . 2 -}}
metadata:
  labels: {{ include "podsteward.labels" $role }}
  annotations:
    podsteward.io/config: {{ include "podsteward.config" $ | toJson }}
    {{- if eq $role "webhook" }}
    podsteward.io/secret-path: supported
    {{- else if eq $role "agent" }}
    cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"  # Its node's drains need it to the end.
    {{- end }}
spec:
  serviceAccountName: podsteward-{{ $role }}
  priorityClassName: {{ $.Values.priorityClassName | default "podsteward" | quote }}
  enableServiceLinks: false
  imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
  nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $values.nodeSelector | toJson }}
  tolerations: {{ toJson $values.tolerations }}
  volumes:
    - name: config
      downwardAPI:
        items: [{path: config.json, fieldRef: {fieldPath: "metadata.annotations['podsteward.io/config']"}}]
{{- end }}

{{/* Takes (list $ role values). Its last key is volumeMounts, so that a role can add to that. */}}
{{- define "podsteward.container" -}}
{{- $ := index . 0 }}{{ $role := index . 1 }}{{ $values := index . 2 -}}
name: {{ $role }}
image: {{ include "podsteward.image" $ | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
resources: {{ toJson $values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- if eq $role "agent" }}
  {{- /* The runtime's socket belongs to root, and SELinux keeps ordinary containers from it. */}}
  runAsUser: 0
  runAsGroup: 0
  {{- with $values.seLinuxOptions | default (include "podsteward.openshift" $ | empty | ternary dict (dict "type" "spc_t")) }}
  seLinuxOptions: {{ toJson . }}
  {{- end }}
  {{- else if not (include "podsteward.openshift" $) }}
  runAsUser: 65534
  runAsGroup: 65534
  {{- end }}
  runAsNonRoot: {{ ne $role "agent" }}
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]{{ if $values.watchTraffic }}, add: [NET_RAW]{{ end }}}
  seccompProfile: {type: RuntimeDefault}
volumeMounts:
  - {name: config, mountPath: /etc/podsteward/config, readOnly: true}
{{- end }}

{{/* Takes the port. Being alive depends on neither the API server nor Consul. */}}
{{- define "podsteward.probes" -}}
startupProbe: {httpGet: {path: /healthz, port: {{ . }}}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 120}
livenessProbe: {httpGet: {path: /healthz, port: {{ . }}}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
readinessProbe: {httpGet: {path: /readyz, port: {{ . }}}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 3}
{{- end }}

{{- define "podsteward.args" -}}
- --config=/etc/podsteward/config/config.json
- --log-level={{ .Values.logLevel }}
{{- end }}

{{/*
Takes a role. Both are preferences, so that a small cluster still schedules every replica. Zones
cannot be a second spread constraint: the scheduler would ignore both on nodes with no zone label.
*/}}
{{- define "podsteward.spread" -}}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector: {matchLabels: {{ include "podsteward.labels" . }}}
    matchLabelKeys: [pod-template-hash]
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: topology.kubernetes.io/zone
          labelSelector: {matchLabels: {{ include "podsteward.labels" . }}}
{{- end }}

{{/* Takes (list $ role). A replica that is not Ready never holds up a node's drain. */}}
{{- define "podsteward.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: podsteward-{{ index . 1 }}, namespace: {{ (index . 0).Release.Namespace | quote }}}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {{ include "podsteward.labels" (index . 1) }}}
{{- end }}

{{- define "podsteward.consulToken" -}}
{{- with .Values.consulToken }}{{ if .secretName -}}
- name: consul
  secret: {secretName: {{ quote .secretName }}, items: [{key: {{ quote .key }}, path: token}]}
{{- end }}{{ end }}
{{- end }}
