{{- /*
Every rule comes from files/admission.yaml, which `make chart` writes from the code that
`podsteward run` uses. This only picks the rules that the configuration calls for, and fills them in.
*/}}
{{- $source := .Files.Get "files/admission.yaml" | fromYaml }}
{{- $config := include "podsteward.config" . | fromJson }}
{{- $facts := dict }}
{{- $blanks := dict }}

{{- range $name, $defaults := $source.defaults }}
  {{- $settings := deepCopy $defaults }}
  {{- range $key, $value := get $config $name | default dict }}
    {{- if not (kindIs "invalid" $value) }}{{ $_ := set $settings $key $value }}{{ end }}
  {{- end }}
  {{- /* YAML reads a bare `off` as false. */}}
  {{- $mode := $settings.mode | default "off" }}
  {{- $exceptions := dict }}
  {{- range $namespace, $each := $settings.namespaceModes }}
    {{- $_ := set $exceptions $namespace ($each | default "off") }}
  {{- end }}
  {{- if or (ne $name "mesh") $settings.consulAddress }}
    {{- range without (append (values $exceptions) $mode) "off" }}
      {{- $_ := set $facts (printf "%s %s" $name .) true }}
      {{- $_ := set $facts $name true }}
      {{- $_ := set $facts "any feature" true }}
    {{- end }}
  {{- end }}
  {{- range $key, $value := $settings }}
    {{- $_ := set $facts (printf "%s.%s=%v" $name $key $value) true }}
    {{- if kindIs "slice" $value }}{{ $_ := set $blanks (printf "[\"@%s.%s@\"]" $name $key) (toJson $value) }}{{ end }}
  {{- end }}
  {{- if and (eq $name "gang") (not $settings.schedulers) }}
    {{- $_ := set $blanks "[\"@gang.schedulers@\"]" (get $source.schedulers $settings.hold | toJson) }}
  {{- end }}
  {{- $_ := set $blanks (printf "@%s.mode@" $name) (printf "%s[?request.namespace].orValue(%q)" (toJson $exceptions) $mode) }}
{{- end }}

{{- $selects := dict }}
{{- range $source.conditions }}
  {{- $applies := true }}
  {{- range .when }}{{ $applies = and $applies (hasKey $facts .) }}{{ end }}
  {{- if $applies }}
    {{- $cel := .cel }}
    {{- range $blank, $text := $blanks }}{{ $cel = replace $blank $text $cel }}{{ end }}
    {{- $_ := set $selects .hook (append (get $selects .hook | default list) (printf "(%s)" $cel) | uniq) }}
  {{- end }}
{{- end }}
{{- $exempt := concat (list .Release.Namespace) $source.systemNamespaces ($config.excludeNamespaces | default list) | uniq | sortAlpha }}

{{- range $configuration := ternary $source.configurations list .Values.admission.enabled }}
  {{- $webhooks := list }}
  {{- $live := lookup $configuration.manifest.apiVersion $configuration.manifest.kind "" $configuration.manifest.metadata.name }}
  {{- $bundle := dig "clientConfig" "caBundle" "" ($live.webhooks | default (list dict) | first) }}
  {{- $liveNames := list }}
  {{- range $live.webhooks }}{{ $liveNames = append $liveNames .name }}{{ end }}
  {{- $named := dig "metadata" "annotations" "podsteward.io/ca-in-manifest" "" $live }}
  {{- $annotations := dict "podsteward.io/namespace" $.Release.Namespace "admissions.enforcer/disabled" "true" }}
  {{- range $hook := $configuration.hooks }}
    {{- with get $selects $hook.id }}
      {{- $cel := join " || " . }}
      {{- with get $selects ($hook.unless | default "") }}{{ $cel = printf "(%s) && !(%s)" $cel (join " || " .) }}{{ end }}
      {{- $entry := $hook.entry }}
      {{- $_ := set (first $entry.matchConditions) "expression" $cel }}
      {{- $_ := set (first $entry.namespaceSelector.matchExpressions) "values" $exempt }}
      {{- $_ := set $entry.clientConfig.service "namespace" $.Release.Namespace }}
      {{- /*
      An entry that an upgrade adds fails open until it is given the CA, and these take over deletes from older ones.
      Helm removes a field that one revision names and the next does not. So only an entry that an upgrade has added names
      the CA, and it then does in every later revision.
      */}}
      {{- if and $bundle (hasPrefix "drain-held" $entry.name) (or $named (not (has $entry.name $liveNames))) }}
        {{- $_ := set $entry.clientConfig "caBundle" $bundle }}
        {{- $_ := set $annotations "podsteward.io/ca-in-manifest" "true" }}
      {{- end }}
      {{- $webhooks = append $webhooks $entry }}
    {{- end }}
  {{- end }}
  {{- if eq $.Values.certs.provider "cert-manager" }}
    {{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/podsteward" $.Release.Namespace) }}
  {{- end }}
  {{- $_ := set $configuration.manifest.metadata "annotations" $annotations }}
---
{{ set $configuration.manifest "webhooks" $webhooks | toYaml }}
{{- end }}

{{- range get $source.guards (hasKey $facts "drain enforce" | ternary "whileDrainEnforces" "otherwise") }}
---
{{ toYaml . }}
{{- end }}
