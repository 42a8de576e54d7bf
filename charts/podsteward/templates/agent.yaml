{{- if .Values.agent.enabled }}
{{- $role := list . "agent" .Values.agent }}
{{- $port := int .Values.agent.metricsPort -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podsteward-agent
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "podsteward.labels" "agent" }}
spec:
  selector: {matchLabels: {{ include "podsteward.labels" "agent" }}}
  updateStrategy: {rollingUpdate: {maxUnavailable: 10%}}
  template:
    {{- include "podsteward.pod" $role | nindent 4 }}
        # The folder, as a runtime that restarts makes a new socket.
        - {name: runtime, hostPath: {path: {{ dir .Values.agent.criSocket | quote }}, type: Directory}}
        # The output of podsteward.io/before-restart is added to the container's own log.
        - {name: logs, hostPath: {path: /var/log/pods, type: DirectoryOrCreate}}
      hostNetwork: true  # Probes come from the node, as the kubelet's do, and so pass NetworkPolicies.
      containers:
        - {{- include "podsteward.container" $role | nindent 10 }}
            - {name: runtime, mountPath: /run/runtime, readOnly: true}
            - {name: logs, mountPath: /var/log/pods}
          args:
            - agent
            - {{ printf "--cri-socket=/run/runtime/%s" (base .Values.agent.criSocket) | quote }}
            - --metrics-listen=:{{ $port }}
            {{- include "podsteward.args" . | nindent 12 }}
          env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          ports: [{name: metrics, containerPort: {{ $port }}}]
          {{- include "podsteward.probes" $port | nindent 10 }}
---
# RBAC cannot say "its own node". Without this, whoever took one node could rewrite any pod.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podsteward-agent
  labels: {{ include "podsteward.labels" "agent" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [leases]}
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:podsteward-agent"
  variables:
    - name: nodes
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
  validations:
    - message: an agent writes only the restart annotations and drain reports of its own node's pods
      reason: Forbidden
      expression: >-
        request.resource.resource != "pods" || (
          dyn(object).spec.nodeName in variables.nodes && object.spec == oldObject.spec &&
          object.metadata.?labels == oldObject.metadata.?labels &&
          object.metadata.?finalizers == oldObject.metadata.?finalizers &&
          object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
          [variables.after, variables.before].all(side, side.all(key,
            variables.after[?key] == variables.before[?key] ||
            key.matches("^restart-(request|grant|order|history)[.]podsteward[.]io/") || key == "podsteward.io/drain-report")))
    - message: an agent writes only its own node's Lease
      reason: Forbidden
      expression: >-
        request.resource.resource != "leases" || (
          object.metadata.name.startsWith("podsteward-agent-") &&
          [object, oldObject].all(lease, lease == null || dyn(lease).spec.holderIdentity in variables.nodes))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podsteward-agent
  labels: {{ include "podsteward.labels" "agent" }}
spec: {policyName: podsteward-agent, validationActions: [Deny]}
{{- end }}
