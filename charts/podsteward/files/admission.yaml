# `make chart` writes this from the features' hooks.py.
defaults:
  gang:
    mode: enforce
    hold: gate
    schedulers: []
    namespaceModes: {}
  mesh:
    consulAddress: null
    defaultInject: false
    allowNamespaces: ['*']
    denyNamespaces: []
    mode: enforce
    namespaceModes: {}
  liveness:
    mode: enforce
    namespaceModes: {}
  drain:
    mode: enforce
    evictions: true
    namespaceModes: {}
schedulers:
  gate: [volcano, default-scheduler]
  deny: [volcano, default-scheduler]
  strict: [volcano]
systemNamespaces: [kube-system, kube-node-lease, kube-public]
conditions:
- when: [gang, gang.hold=gate]
  hook: pods/mutate
  cel: '@gang.mode@ != "off" && (object.spec.?schedulerName.orValue("") in ["@gang.schedulers@"] && (object.spec.?schedulerName.orValue("") == "volcano" || object.metadata.?annotations[?"scheduling.k8s.io/group-name"].hasValue() || object.metadata.?annotations[?"scheduling.volcano.sh/group-name"].hasValue() || object.metadata.?annotations[?"scheduling.volcano.sh/group-min-member"].hasValue()))'
- when: [gang, gang.hold=gate]
  hook: pods-queue/mutate
  cel: '@gang.mode@ != "off" && (object.spec.?schedulerName.orValue("") in ["@gang.schedulers@"] && !(object.spec.?schedulerName.orValue("") == "volcano" || object.metadata.?annotations[?"scheduling.k8s.io/group-name"].hasValue() || object.metadata.?annotations[?"scheduling.volcano.sh/group-name"].hasValue() || object.metadata.?annotations[?"scheduling.volcano.sh/group-min-member"].hasValue()))'
- when: [gang, gang.hold=deny]
  hook: pods/mutate
  cel: '@gang.mode@ != "off" && (object.spec.?schedulerName.orValue("") in ["@gang.schedulers@"] && (object.spec.?schedulerName.orValue("") == "volcano" || object.metadata.?annotations[?"scheduling.k8s.io/group-name"].hasValue() || object.metadata.?annotations[?"scheduling.volcano.sh/group-name"].hasValue() || object.metadata.?annotations[?"scheduling.volcano.sh/group-min-member"].hasValue()))'
- when: [gang, gang.hold=deny]
  hook: pods-queue/mutate
  cel: '@gang.mode@ != "off" && (object.spec.?schedulerName.orValue("") in ["@gang.schedulers@"] && !(object.spec.?schedulerName.orValue("") == "volcano" || object.metadata.?annotations[?"scheduling.k8s.io/group-name"].hasValue() || object.metadata.?annotations[?"scheduling.volcano.sh/group-name"].hasValue() || object.metadata.?annotations[?"scheduling.volcano.sh/group-min-member"].hasValue()))'
- when: [gang, gang.hold=strict]
  hook: pods/validate
  cel: '@gang.mode@ != "off" && (object.spec.?schedulerName.orValue("") in ["@gang.schedulers@"])'
- when: [mesh enforce, mesh.defaultInject=false]
  hook: pods/mutate
  cel: '@mesh.mode@ != "off" && (object.spec.?initContainers.orValue([]).exists(c, c.name == "consul-connect-inject-init"))'
- when: [mesh enforce, mesh.defaultInject=false]
  hook: mesh/mutate
  cel: '@mesh.mode@ == "enforce" && (object.metadata.?annotations[?"consul.hashicorp.com/connect-inject"].hasValue() && !(object.metadata.?annotations[?"consul.hashicorp.com/connect-inject"].orValue("") in ["0","f","F","false","FALSE","False"]) && ["@mesh.allowNamespaces@"].exists(n, n in [''*'', request.namespace]) && !(request.namespace in ["@mesh.denyNamespaces@"]))'
- when: [mesh enforce, mesh.defaultInject=true]
  hook: pods/mutate
  cel: '@mesh.mode@ != "off" && (object.spec.?initContainers.orValue([]).exists(c, c.name == "consul-connect-inject-init"))'
- when: [mesh enforce, mesh.defaultInject=true]
  hook: mesh/mutate
  cel: '@mesh.mode@ == "enforce" && (!(object.metadata.?annotations[?"consul.hashicorp.com/connect-inject"].orValue("") in ["0","f","F","false","FALSE","False"]) && ["@mesh.allowNamespaces@"].exists(n, n in [''*'', request.namespace]) && !(request.namespace in ["@mesh.denyNamespaces@"]))'
- when: [mesh audit, mesh.defaultInject=false]
  hook: pods/mutate
  cel: '@mesh.mode@ != "off" && (object.spec.?initContainers.orValue([]).exists(c, c.name == "consul-connect-inject-init"))'
- when: [mesh audit, mesh.defaultInject=false]
  hook: pods/mutate
  cel: '@mesh.mode@ != "off" && (object.metadata.?annotations[?"consul.hashicorp.com/connect-inject"].hasValue() && !(object.metadata.?annotations[?"consul.hashicorp.com/connect-inject"].orValue("") in ["0","f","F","false","FALSE","False"]) && ["@mesh.allowNamespaces@"].exists(n, n in [''*'', request.namespace]) && !(request.namespace in ["@mesh.denyNamespaces@"]))'
- when: [mesh audit, mesh.defaultInject=true]
  hook: pods/mutate
  cel: '@mesh.mode@ != "off" && (object.spec.?initContainers.orValue([]).exists(c, c.name == "consul-connect-inject-init"))'
- when: [mesh audit, mesh.defaultInject=true]
  hook: pods/mutate
  cel: '@mesh.mode@ != "off" && (!(object.metadata.?annotations[?"consul.hashicorp.com/connect-inject"].orValue("") in ["0","f","F","false","FALSE","False"]) && ["@mesh.allowNamespaces@"].exists(n, n in [''*'', request.namespace]) && !(request.namespace in ["@mesh.denyNamespaces@"]))'
- when: [liveness]
  hook: pods/mutate
  cel: '@liveness.mode@ != "off" && (object.metadata.?labels[?"podsteward.io/liveness"].orValue("") == "true" || object.metadata.?annotations[?"apps.kruise.io/using-enhanced-liveness"].orValue("") == "true" || object.metadata.?annotations[?"apps.kruise.io/livenessprobe-context"].hasValue() || object.metadata.?annotations[?"apps.kruise.io/container-probe-context"].hasValue())'
- when: [liveness]
  hook: pods-namespace/mutate
  cel: '@liveness.mode@ != "off" && (!(object.metadata.?labels[?"podsteward.io/liveness"].hasValue() || object.metadata.?annotations[?"apps.kruise.io/using-enhanced-liveness"].hasValue()) && (object.spec.?containers.orValue([]).exists(each, has(each.livenessProbe)) || object.spec.?initContainers.orValue([]).exists(each, has(each.livenessProbe))))'
- when: [drain, drain.evictions=true]
  hook: pods/mutate
  cel: '@drain.mode@ != "off" && (object.metadata.?labels[?"podsteward.io/drain"].orValue("") == "true" || object.metadata.?labels[?"kusionstack.io/control"].orValue("") == "true" || object.spec.?readinessGates.orValue([]).exists(g, g.conditionType == "pod.kusionstack.io/service-ready"))'
- when: [drain, drain.evictions=true]
  hook: pods-namespace-drain/mutate
  cel: '@drain.mode@ != "off" && (!(object.metadata.?labels[?"podsteward.io/drain"].hasValue() || object.metadata.?labels[?"kusionstack.io/control"].hasValue()))'
- when: [drain, drain.evictions=true]
  hook: drain/validate
  cel: '@drain.mode@ != "off" && (request.userInfo.username.matches("^(system:kube-controller-manager|system:serviceaccount:kube-system:.*-(controller|collector))$") && (oldObject.metadata.?labels[?"podsteward.io/drain"].orValue("") == "true" || oldObject.metadata.?labels[?"kusionstack.io/control"].orValue("") == "true" || oldObject.metadata.?annotations[?"podsteward.io/drain-mark"].hasValue()))'
- when: [drain, drain.evictions=true]
  hook: drain-namespace/validate
  cel: '@drain.mode@ != "off" && (request.userInfo.username.matches("^(system:kube-controller-manager|system:serviceaccount:kube-system:.*-(controller|collector))$") && !(oldObject.metadata.?labels[?"podsteward.io/drain"].hasValue() || oldObject.metadata.?labels[?"kusionstack.io/control"].hasValue() || oldObject.metadata.?annotations[?"podsteward.io/drain-mark"].hasValue()))'
- when: [drain, drain.evictions=true]
  hook: drain-held/validate
  cel: '@drain.mode@ != "off" && (!request.userInfo.username.matches("^(system:kube-controller-manager|system:serviceaccount:kube-system:.*-(controller|collector))$") && (oldObject.metadata.?labels[?"podsteward.io/drain"].orValue("") == "true" || oldObject.metadata.?labels[?"kusionstack.io/control"].orValue("") == "true" || oldObject.metadata.?annotations[?"podsteward.io/drain-mark"].hasValue()))'
- when: [drain, drain.evictions=true]
  hook: drain-held-namespace/validate
  cel: '@drain.mode@ != "off" && (!request.userInfo.username.matches("^(system:kube-controller-manager|system:serviceaccount:kube-system:.*-(controller|collector))$") && !(oldObject.metadata.?labels[?"podsteward.io/drain"].hasValue() || oldObject.metadata.?labels[?"kusionstack.io/control"].hasValue() || oldObject.metadata.?annotations[?"podsteward.io/drain-mark"].hasValue()))'
- when: [drain, drain.evictions=true]
  hook: evict/validate
  cel: '@drain.mode@ != "off" && (true)'
- when: [drain, drain.evictions=true]
  hook: endpointslices/mutate
  cel: '@drain.mode@ != "off" && (object.metadata.?annotations[?"podsteward.io/terminating"].hasValue())'
- when: [drain, drain.evictions=true]
  hook: endpoints/mutate
  cel: '@drain.mode@ != "off" && (object.metadata.?annotations[?"podsteward.io/terminating"].hasValue())'
- when: [drain, drain.evictions=false]
  hook: pods/mutate
  cel: '@drain.mode@ != "off" && (object.metadata.?labels[?"podsteward.io/drain"].orValue("") == "true" || object.metadata.?labels[?"kusionstack.io/control"].orValue("") == "true" || object.spec.?readinessGates.orValue([]).exists(g, g.conditionType == "pod.kusionstack.io/service-ready"))'
- when: [drain, drain.evictions=false]
  hook: pods-namespace-drain/mutate
  cel: '@drain.mode@ != "off" && (!(object.metadata.?labels[?"podsteward.io/drain"].hasValue() || object.metadata.?labels[?"kusionstack.io/control"].hasValue()))'
- when: [drain, drain.evictions=false]
  hook: drain/validate
  cel: '@drain.mode@ != "off" && (request.userInfo.username.matches("^(system:kube-controller-manager|system:serviceaccount:kube-system:.*-(controller|collector))$") && (oldObject.metadata.?labels[?"podsteward.io/drain"].orValue("") == "true" || oldObject.metadata.?labels[?"kusionstack.io/control"].orValue("") == "true" || oldObject.metadata.?annotations[?"podsteward.io/drain-mark"].hasValue()))'
- when: [drain, drain.evictions=false]
  hook: drain-namespace/validate
  cel: '@drain.mode@ != "off" && (request.userInfo.username.matches("^(system:kube-controller-manager|system:serviceaccount:kube-system:.*-(controller|collector))$") && !(oldObject.metadata.?labels[?"podsteward.io/drain"].hasValue() || oldObject.metadata.?labels[?"kusionstack.io/control"].hasValue() || oldObject.metadata.?annotations[?"podsteward.io/drain-mark"].hasValue()))'
- when: [drain, drain.evictions=false]
  hook: drain-held/validate
  cel: '@drain.mode@ != "off" && (!request.userInfo.username.matches("^(system:kube-controller-manager|system:serviceaccount:kube-system:.*-(controller|collector))$") && (oldObject.metadata.?labels[?"podsteward.io/drain"].orValue("") == "true" || oldObject.metadata.?labels[?"kusionstack.io/control"].orValue("") == "true" || oldObject.metadata.?annotations[?"podsteward.io/drain-mark"].hasValue()))'
- when: [drain, drain.evictions=false]
  hook: drain-held-namespace/validate
  cel: '@drain.mode@ != "off" && (!request.userInfo.username.matches("^(system:kube-controller-manager|system:serviceaccount:kube-system:.*-(controller|collector))$") && !(oldObject.metadata.?labels[?"podsteward.io/drain"].hasValue() || oldObject.metadata.?labels[?"kusionstack.io/control"].hasValue() || oldObject.metadata.?annotations[?"podsteward.io/drain-mark"].hasValue()))'
- when: [drain, drain.evictions=false]
  hook: endpointslices/mutate
  cel: '@drain.mode@ != "off" && (object.metadata.?annotations[?"podsteward.io/terminating"].hasValue())'
- when: [drain, drain.evictions=false]
  hook: endpoints/mutate
  cel: '@drain.mode@ != "off" && (object.metadata.?annotations[?"podsteward.io/terminating"].hasValue())'
- when: [any feature]
  hook: pods/mutate
  cel: has(object.metadata.labels) && object.metadata.labels.exists(key, (key in ["scheduling.volcano.sh/group-min-member","scheduling.k8s.io/group-name","scheduling.volcano.sh/group-name","consul.hashicorp.com/connect-inject","podsteward.io/mesh-dial","podsteward.io/mesh-inbound","podsteward.io/liveness","apps.kruise.io/using-enhanced-liveness","podsteward.io/max-restarting","podsteward.io/before-restart","podsteward.io/replace-after-restarts","podsteward.io/drain","kusionstack.io/control","podsteward.io/drain-seconds","podsteward.io/drain-deadline-seconds","podsteward.io/drain-until","podsteward.io/drain-check","podsteward.io/replace-first","podsteward.io/stop-last","podsteward.io/stop-last-check"] || key.matches("(?i)^(pods?[-_.]?ste?w|consul[.]hashicorp[.][a-z]{2,3}/con[a-z]{2,5}[-_]?in[a-z]{2,5}$|p[podstewar-]*[a-z]?[podstewar-]*[.][a-z]{2,3}/(liveness|drain)$)")) && object.metadata.labels[key] != "false") || has(object.metadata.annotations) && object.metadata.annotations.exists(key, (key in ["podsteward.io/liveness","apps.kruise.io/using-enhanced-liveness","podsteward.io/drain","kusionstack.io/control"] || key != "consul.hashicorp.com/connect-inject" && key.matches("(?i)^(pods?[-_.]?ste?w|consul[.]hashicorp[.][a-z]{2,3}/con[a-z]{2,5}[-_]?in[a-z]{2,5}$|p[podstewar-]*[a-z]?[podstewar-]*[.][a-z]{2,3}/(liveness|drain)$)")) && object.metadata.annotations[key] != "false")
- when: [any feature]
  hook: namespaces/mutate
  cel: object.metadata.?labels.orValue({}).exists(key, key.matches("(?i)^(pods?[-_.]?ste?w|consul[.]hashicorp[.][a-z]{2,3}/con[a-z]{2,5}[-_]?in[a-z]{2,5}$|p[podstewar-]*[a-z]?[podstewar-]*[.][a-z]{2,3}/(liveness|drain)$)")) || object.metadata.?annotations.orValue({}).exists(key, key.matches("(?i)^(pods?[-_.]?ste?w|consul[.]hashicorp[.][a-z]{2,3}/con[a-z]{2,5}[-_]?in[a-z]{2,5}$|p[podstewar-]*[a-z]?[podstewar-]*[.][a-z]{2,3}/(liveness|drain)$)"))
configurations:
- manifest:
    apiVersion: admissionregistration.k8s.io/v1
    kind: MutatingWebhookConfiguration
    metadata:
      name: zz-podsteward
      labels: {app.kubernetes.io/name: podsteward}
  hooks:
  - id: endpoints/mutate
    entry:
      name: endpoints.podsteward.io
      clientConfig:
        service: {name: podsteward-webhook, path: /mutate}
      rules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [endpoints]
      admissionReviewVersions: [v1]
      failurePolicy: Ignore
      sideEffects: None
      timeoutSeconds: 2
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: []
      matchConditions:
      - {name: opted-in, expression: ''}
      reinvocationPolicy: IfNeeded
  - id: endpointslices/mutate
    entry:
      name: endpointslices.podsteward.io
      clientConfig:
        service: {name: podsteward-webhook, path: /mutate}
      rules:
      - apiGroups: [discovery.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [endpointslices]
      admissionReviewVersions: [v1]
      failurePolicy: Ignore
      sideEffects: None
      timeoutSeconds: 2
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: []
      matchConditions:
      - {name: opted-in, expression: ''}
      reinvocationPolicy: IfNeeded
  - id: mesh/mutate
    entry:
      name: mesh.podsteward.io
      clientConfig:
        service: {name: podsteward-webhook, path: /mutate}
      rules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
      admissionReviewVersions: [v1]
      failurePolicy: Fail
      sideEffects: None
      timeoutSeconds: 3
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: []
      matchConditions:
      - {name: opted-in, expression: ''}
      reinvocationPolicy: IfNeeded
  - id: namespaces/mutate
    entry:
      name: namespaces.podsteward.io
      clientConfig:
        service: {name: podsteward-webhook, path: /mutate}
      rules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [namespaces]
      admissionReviewVersions: [v1]
      failurePolicy: Ignore
      sideEffects: None
      timeoutSeconds: 3
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: []
      matchConditions:
      - {name: opted-in, expression: ''}
      reinvocationPolicy: IfNeeded
  - id: pods/mutate
    entry:
      name: pods.podsteward.io
      clientConfig:
        service: {name: podsteward-webhook, path: /mutate}
      rules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
      admissionReviewVersions: [v1]
      failurePolicy: Ignore
      sideEffects: None
      timeoutSeconds: 3
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: []
      matchConditions:
      - {name: opted-in, expression: ''}
      reinvocationPolicy: IfNeeded
    unless: mesh/mutate
  - id: pods-namespace/mutate
    entry:
      name: pods-namespace.podsteward.io
      clientConfig:
        service: {name: podsteward-webhook, path: /mutate}
      rules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
      admissionReviewVersions: [v1]
      failurePolicy: Ignore
      sideEffects: None
      timeoutSeconds: 3
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: []
        matchLabels: {podsteward.io/liveness: 'true'}
      matchConditions:
      - {name: opted-in, expression: ''}
      reinvocationPolicy: IfNeeded
  - id: pods-namespace-drain/mutate
    entry:
      name: pods-namespace-drain.podsteward.io
      clientConfig:
        service: {name: podsteward-webhook, path: /mutate}
      rules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
      admissionReviewVersions: [v1]
      failurePolicy: Ignore
      sideEffects: None
      timeoutSeconds: 3
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: []
        matchLabels: {podsteward.io/drain: 'true'}
      matchConditions:
      - {name: opted-in, expression: ''}
      reinvocationPolicy: IfNeeded
  - id: pods-queue/mutate
    entry:
      name: pods-queue.podsteward.io
      clientConfig:
        service: {name: podsteward-webhook, path: /mutate}
      rules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
      admissionReviewVersions: [v1]
      failurePolicy: Ignore
      sideEffects: None
      timeoutSeconds: 3
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: []
        - {key: podsteward.io/queue, operator: Exists}
      matchConditions:
      - {name: opted-in, expression: ''}
      reinvocationPolicy: IfNeeded
- manifest:
    apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingWebhookConfiguration
    metadata:
      name: podsteward
      labels: {app.kubernetes.io/name: podsteward}
  hooks:
  - id: drain/validate
    entry:
      name: drain.podsteward.io
      clientConfig:
        service: {name: podsteward-webhook, path: /validate}
      rules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [DELETE]
        resources: [pods]
      admissionReviewVersions: [v1]
      failurePolicy: Ignore
      sideEffects: NoneOnDryRun
      timeoutSeconds: 10
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: []
      matchConditions:
      - {name: opted-in, expression: ''}
  - id: drain-held/validate
    entry:
      name: drain-held.podsteward.io
      clientConfig:
        service: {name: podsteward-webhook, path: /validate}
      rules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [DELETE]
        resources: [pods]
      admissionReviewVersions: [v1]
      failurePolicy: Ignore
      sideEffects: NoneOnDryRun
      timeoutSeconds: 30
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: []
      matchConditions:
      - {name: opted-in, expression: ''}
  - id: drain-held-namespace/validate
    entry:
      name: drain-held-namespace.podsteward.io
      clientConfig:
        service: {name: podsteward-webhook, path: /validate}
      rules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [DELETE]
        resources: [pods]
      admissionReviewVersions: [v1]
      failurePolicy: Ignore
      sideEffects: NoneOnDryRun
      timeoutSeconds: 30
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: []
        matchLabels: {podsteward.io/drain: 'true'}
      matchConditions:
      - {name: opted-in, expression: ''}
  - id: drain-namespace/validate
    entry:
      name: drain-namespace.podsteward.io
      clientConfig:
        service: {name: podsteward-webhook, path: /validate}
      rules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [DELETE]
        resources: [pods]
      admissionReviewVersions: [v1]
      failurePolicy: Ignore
      sideEffects: NoneOnDryRun
      timeoutSeconds: 10
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: []
        matchLabels: {podsteward.io/drain: 'true'}
      matchConditions:
      - {name: opted-in, expression: ''}
  - id: evict/validate
    entry:
      name: evict.podsteward.io
      clientConfig:
        service: {name: podsteward-webhook, path: /validate}
      rules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods/eviction]
      admissionReviewVersions: [v1]
      failurePolicy: Ignore
      sideEffects: NoneOnDryRun
      timeoutSeconds: 30
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: []
      matchConditions:
      - {name: opted-in, expression: ''}
  - id: pods/validate
    entry:
      name: pods.podsteward.io
      clientConfig:
        service: {name: podsteward-webhook, path: /validate}
      rules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
      admissionReviewVersions: [v1]
      failurePolicy: Ignore
      sideEffects: None
      timeoutSeconds: 3
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: []
      matchConditions:
      - {name: opted-in, expression: ''}
guards:
  whileDrainEnforces:
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata:
      name: podsteward-liveness
      labels: {app.kubernetes.io/name: podsteward}
    spec:
      failurePolicy: Fail
      matchConstraints:
        resourceRules:
        - apiGroups: ['']
          apiVersions: [v1]
          operations: [UPDATE]
          resources: [pods, pods/status]
        - apiGroups: ['']
          apiVersions: [v1]
          operations: [CREATE]
          resources: [pods/binding, bindings]
      matchConditions:
      - {name: metadata-changes, expression: 'object.metadata.?labels.orValue({}) != (oldObject == null ? {} : oldObject.metadata.?labels.orValue({})) || object.metadata.?annotations.orValue({}) != (oldObject == null ? {} : oldObject.metadata.?annotations.orValue({}))'}
      variables:
      - {name: after, expression: 'object.metadata.?annotations.orValue({})'}
      - {name: before, expression: '(oldObject == null ? {} : oldObject.metadata.?annotations.orValue({}))'}
      - {name: labelsAfter, expression: 'object.metadata.?labels.orValue({})'}
      - {name: labelsBefore, expression: '(oldObject == null ? {} : oldObject.metadata.?labels.orValue({}))'}
      - {name: annotations, expression: 'variables.after.filter(key, !(key in variables.before) || variables.before[key] != variables.after[key]) + variables.before.filter(key, !(key in variables.after))'}
      - {name: labels, expression: 'variables.labelsAfter.filter(key, !(key in variables.labelsBefore) || variables.labelsBefore[key] != variables.labelsAfter[key]) + variables.labelsBefore.filter(key, !(key in variables.labelsAfter))'}
      validations:
      - {expression: '!variables.annotations.exists(key, key in ["apps.kruise.io/livenessprobe-context", "apps.kruise.io/container-probe-context"])', message: 'stored liveness probes are immutable, like the probes they came from; change the template and replace the pod', reason: Forbidden}
      - {expression: '!("podsteward.io/before-restart" in variables.annotations)', message: podsteward.io/before-restart is immutable; change the template and replace the pod, reason: Forbidden}
      - {expression: '!variables.annotations.exists(key, key.startsWith("restart-order.podsteward.io/")) || authorizer.group("").resource("pods").namespace(request.namespace).name(request.name).check("delete").allowed() || (!variables.annotations.exists(key, key.startsWith("restart-order.podsteward.io/") && key in variables.after) && (authorizer.group("podsteward.io").resource("restartrequests").check("write").allowed() && request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]).all(node, node == object.?spec.?nodeName.orValue(''''))))', message: to restart a pod takes the right to delete it, reason: Forbidden}
      - {expression: '!variables.annotations.exists(key, key.startsWith("restart-history.podsteward.io/")) || (authorizer.group("podsteward.io").resource("restartrequests").check("write").allowed() && request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]).all(node, node == object.?spec.?nodeName.orValue('''')))', message: only the podsteward agent on the pod's node writes its restart history, reason: Forbidden}
      - {expression: '!variables.annotations.exists(key, key.startsWith("restart-request.podsteward.io/")) || authorizer.group("podsteward.io").resource("restartgrants").check("write").allowed() || (authorizer.group("podsteward.io").resource("restartrequests").check("write").allowed() && request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]).all(node, node == object.?spec.?nodeName.orValue('''')))', message: only the podsteward agent on the pod's node writes restart requests, reason: Forbidden}
      - {expression: '!variables.annotations.exists(key, key.startsWith("restart-grant.podsteward.io/")) || authorizer.group("podsteward.io").resource("restartgrants").check("write").allowed() || (!variables.annotations.exists(key, key.startsWith("restart-grant.podsteward.io/") && key in variables.after) && (authorizer.group("podsteward.io").resource("restartrequests").check("write").allowed() && request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]).all(node, node == object.?spec.?nodeName.orValue(''''))))', message: only the podsteward controller grants restarts, reason: Forbidden}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata:
      name: podsteward-liveness
      labels: {app.kubernetes.io/name: podsteward}
    spec:
      policyName: podsteward-liveness
      validationActions: [Deny]
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata:
      name: podsteward-drain
      labels: {app.kubernetes.io/name: podsteward}
    spec:
      failurePolicy: Fail
      matchConstraints:
        resourceRules:
        - apiGroups: ['']
          apiVersions: [v1]
          operations: [UPDATE]
          resources: [pods, pods/status]
        - apiGroups: ['']
          apiVersions: [v1]
          operations: [CREATE]
          resources: [pods/binding, bindings]
      matchConditions:
      - {name: metadata-changes, expression: 'object.metadata.?labels.orValue({}) != (oldObject == null ? {} : oldObject.metadata.?labels.orValue({})) || object.metadata.?annotations.orValue({}) != (oldObject == null ? {} : oldObject.metadata.?annotations.orValue({}))'}
      variables:
      - {name: after, expression: 'object.metadata.?annotations.orValue({})'}
      - {name: before, expression: '(oldObject == null ? {} : oldObject.metadata.?annotations.orValue({}))'}
      - {name: labelsAfter, expression: 'object.metadata.?labels.orValue({})'}
      - {name: labelsBefore, expression: '(oldObject == null ? {} : oldObject.metadata.?labels.orValue({}))'}
      - {name: annotations, expression: 'variables.after.filter(key, !(key in variables.before) || variables.before[key] != variables.after[key]) + variables.before.filter(key, !(key in variables.after))'}
      - {name: labels, expression: 'variables.labelsAfter.filter(key, !(key in variables.labelsBefore) || variables.labelsBefore[key] != variables.labelsAfter[key]) + variables.labelsBefore.filter(key, !(key in variables.labelsAfter))'}
      validations:
      - {expression: '(!variables.annotations.exists(key, key.startsWith("podsteward.io/drain-mark")) && !variables.annotations.exists(key, key.startsWith("podsteward.io/drain-retry")) && !variables.annotations.exists(key, key.startsWith("podsteward.io/drain-replacement")) && !variables.annotations.exists(key, key.startsWith("podsteward.io/drain-lapse")) && !variables.annotations.exists(key, key.startsWith("podsteward.io/drain-turn")) && !variables.annotations.exists(key, key.startsWith("withdraw.podsteward.io/")) && !variables.annotations.exists(key, key.startsWith("hold.podsteward.io/"))) || authorizer.group("podsteward.io").resource("drains").check("write").allowed()', message: 'only podsteward writes podsteward.io/drain-mark, its other records, and the withdraw and hold annotations; to cancel a drain, remove the label podopslifecycle.kusionstack.io/to-delete', reason: Forbidden}
      - {expression: '!variables.annotations.exists(key, key.startsWith("podsteward.io/drain-report")) || authorizer.group("podsteward.io").resource("drains").check("write").allowed() || (authorizer.group("podsteward.io").resource("drainreports").check("write").allowed() && request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]).all(node, node == object.?spec.?nodeName.orValue('''')))', message: 'only podsteward''s controller, and the agent on the pod''s node, report on a drain', reason: Forbidden}
      - {expression: '!("podsteward.io/spared" in variables.labels && object.metadata.?labels[?"podsteward.io/spared"].hasValue()) || authorizer.group("podsteward.io").resource("drains").check("write").allowed()', message: only podsteward sets podsteward.io/spared; you may remove it, reason: Forbidden}
      - {expression: '!variables.labels.exists(key, key in ["podopslifecycle.kusionstack.io/to-delete", "collaset.kusionstack.io/to-delete"]) || authorizer.group("").resource("pods").namespace(request.namespace).name(object.metadata.name).check("delete").allowed()', message: 'a to-delete label deletes the pod, so changing it takes the right to delete the pod', reason: Forbidden}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata:
      name: podsteward-drain
      labels: {app.kubernetes.io/name: podsteward}
    spec:
      policyName: podsteward-drain
      validationActions: [Deny]
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata:
      name: podsteward-leader
      labels: {app.kubernetes.io/name: podsteward}
    spec:
      failurePolicy: Ignore
      paramKind: {apiVersion: apps/v1, kind: StatefulSet}
      matchConstraints:
        resourceRules:
        - apiGroups: ['']
          apiVersions: [v1]
          operations: [DELETE]
          resources: [pods]
        objectSelector:
          matchExpressions:
          - {key: podsteward.io/spared, operator: Exists}
      validations:
      - {expression: '!(request.userInfo.username in ["system:kube-controller-manager","system:serviceaccount:kube-system:daemon-set-controller","system:serviceaccount:kube-system:replicaset-controller","system:serviceaccount:kube-system:statefulset-controller"] && oldObject.metadata.ownerReferences.exists(each, each.uid == params.metadata.uid) && params.metadata.generation == int(oldObject.metadata.?labels[?"podsteward.io/spared"].orValue("").split(".")[0]) && !oldObject.metadata.?labels[?"podopslifecycle.kusionstack.io/to-delete"].hasValue() && oldObject.status.conditions.exists(each, each.type == "Ready" && each.status == "True") && (params.status.?currentReplicas.orValue(0) + params.status.?updatedReplicas.orValue(0) < int(oldObject.metadata.?labels[?"podsteward.io/spared"].orValue("").split(".")[1]) || params.status.?updatedReplicas.orValue(0) > int(oldObject.metadata.?labels[?"podsteward.io/spared"].orValue("").split(".")[2]) && params.status.?readyReplicas.orValue(0) < int(oldObject.metadata.?labels[?"podsteward.io/spared"].orValue("").split(".")[3])))', message: 'this member is updated last, and another member is being replaced', reason: Forbidden}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata:
      name: podsteward-leader
      labels: {app.kubernetes.io/name: podsteward}
    spec:
      policyName: podsteward-leader
      validationActions: [Deny]
      paramRef:
        selector: {}
        parameterNotFoundAction: Allow
  otherwise:
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata:
      name: podsteward-liveness
      labels: {app.kubernetes.io/name: podsteward}
    spec:
      failurePolicy: Fail
      matchConstraints:
        resourceRules:
        - apiGroups: ['']
          apiVersions: [v1]
          operations: [UPDATE]
          resources: [pods, pods/status]
        - apiGroups: ['']
          apiVersions: [v1]
          operations: [CREATE]
          resources: [pods/binding, bindings]
      matchConditions:
      - {name: metadata-changes, expression: 'object.metadata.?labels.orValue({}) != (oldObject == null ? {} : oldObject.metadata.?labels.orValue({})) || object.metadata.?annotations.orValue({}) != (oldObject == null ? {} : oldObject.metadata.?annotations.orValue({}))'}
      variables:
      - {name: after, expression: 'object.metadata.?annotations.orValue({})'}
      - {name: before, expression: '(oldObject == null ? {} : oldObject.metadata.?annotations.orValue({}))'}
      - {name: labelsAfter, expression: 'object.metadata.?labels.orValue({})'}
      - {name: labelsBefore, expression: '(oldObject == null ? {} : oldObject.metadata.?labels.orValue({}))'}
      - {name: annotations, expression: 'variables.after.filter(key, !(key in variables.before) || variables.before[key] != variables.after[key]) + variables.before.filter(key, !(key in variables.after))'}
      - {name: labels, expression: 'variables.labelsAfter.filter(key, !(key in variables.labelsBefore) || variables.labelsBefore[key] != variables.labelsAfter[key]) + variables.labelsBefore.filter(key, !(key in variables.labelsAfter))'}
      validations:
      - {expression: '!variables.annotations.exists(key, key in ["apps.kruise.io/livenessprobe-context", "apps.kruise.io/container-probe-context"])', message: 'stored liveness probes are immutable, like the probes they came from; change the template and replace the pod', reason: Forbidden}
      - {expression: '!("podsteward.io/before-restart" in variables.annotations)', message: podsteward.io/before-restart is immutable; change the template and replace the pod, reason: Forbidden}
      - {expression: '!variables.annotations.exists(key, key.startsWith("restart-order.podsteward.io/")) || authorizer.group("").resource("pods").namespace(request.namespace).name(request.name).check("delete").allowed() || (!variables.annotations.exists(key, key.startsWith("restart-order.podsteward.io/") && key in variables.after) && (authorizer.group("podsteward.io").resource("restartrequests").check("write").allowed() && request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]).all(node, node == object.?spec.?nodeName.orValue(''''))))', message: to restart a pod takes the right to delete it, reason: Forbidden}
      - {expression: '!variables.annotations.exists(key, key.startsWith("restart-history.podsteward.io/")) || (authorizer.group("podsteward.io").resource("restartrequests").check("write").allowed() && request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]).all(node, node == object.?spec.?nodeName.orValue('''')))', message: only the podsteward agent on the pod's node writes its restart history, reason: Forbidden}
      - {expression: '!variables.annotations.exists(key, key.startsWith("restart-request.podsteward.io/")) || authorizer.group("podsteward.io").resource("restartgrants").check("write").allowed() || (authorizer.group("podsteward.io").resource("restartrequests").check("write").allowed() && request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]).all(node, node == object.?spec.?nodeName.orValue('''')))', message: only the podsteward agent on the pod's node writes restart requests, reason: Forbidden}
      - {expression: '!variables.annotations.exists(key, key.startsWith("restart-grant.podsteward.io/")) || authorizer.group("podsteward.io").resource("restartgrants").check("write").allowed() || (!variables.annotations.exists(key, key.startsWith("restart-grant.podsteward.io/") && key in variables.after) && (authorizer.group("podsteward.io").resource("restartrequests").check("write").allowed() && request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]).all(node, node == object.?spec.?nodeName.orValue(''''))))', message: only the podsteward controller grants restarts, reason: Forbidden}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata:
      name: podsteward-liveness
      labels: {app.kubernetes.io/name: podsteward}
    spec:
      policyName: podsteward-liveness
      validationActions: [Deny]
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata:
      name: podsteward-drain
      labels: {app.kubernetes.io/name: podsteward}
    spec:
      failurePolicy: Fail
      matchConstraints:
        resourceRules:
        - apiGroups: ['']
          apiVersions: [v1]
          operations: [UPDATE]
          resources: [pods, pods/status]
        - apiGroups: ['']
          apiVersions: [v1]
          operations: [CREATE]
          resources: [pods/binding, bindings]
      matchConditions:
      - {name: metadata-changes, expression: 'object.metadata.?labels.orValue({}) != (oldObject == null ? {} : oldObject.metadata.?labels.orValue({})) || object.metadata.?annotations.orValue({}) != (oldObject == null ? {} : oldObject.metadata.?annotations.orValue({}))'}
      variables:
      - {name: after, expression: 'object.metadata.?annotations.orValue({})'}
      - {name: before, expression: '(oldObject == null ? {} : oldObject.metadata.?annotations.orValue({}))'}
      - {name: labelsAfter, expression: 'object.metadata.?labels.orValue({})'}
      - {name: labelsBefore, expression: '(oldObject == null ? {} : oldObject.metadata.?labels.orValue({}))'}
      - {name: annotations, expression: 'variables.after.filter(key, !(key in variables.before) || variables.before[key] != variables.after[key]) + variables.before.filter(key, !(key in variables.after))'}
      - {name: labels, expression: 'variables.labelsAfter.filter(key, !(key in variables.labelsBefore) || variables.labelsBefore[key] != variables.labelsAfter[key]) + variables.labelsBefore.filter(key, !(key in variables.labelsAfter))'}
      validations:
      - {expression: '(!variables.annotations.exists(key, key.startsWith("podsteward.io/drain-mark")) && !variables.annotations.exists(key, key.startsWith("podsteward.io/drain-retry")) && !variables.annotations.exists(key, key.startsWith("podsteward.io/drain-replacement")) && !variables.annotations.exists(key, key.startsWith("podsteward.io/drain-lapse")) && !variables.annotations.exists(key, key.startsWith("podsteward.io/drain-turn")) && !variables.annotations.exists(key, key.startsWith("withdraw.podsteward.io/")) && !variables.annotations.exists(key, key.startsWith("hold.podsteward.io/"))) || authorizer.group("podsteward.io").resource("drains").check("write").allowed()', message: 'only podsteward writes podsteward.io/drain-mark, its other records, and the withdraw and hold annotations; to cancel a drain, remove the label podopslifecycle.kusionstack.io/to-delete', reason: Forbidden}
      - {expression: '!variables.annotations.exists(key, key.startsWith("podsteward.io/drain-report")) || authorizer.group("podsteward.io").resource("drains").check("write").allowed() || (authorizer.group("podsteward.io").resource("drainreports").check("write").allowed() && request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]).all(node, node == object.?spec.?nodeName.orValue('''')))', message: 'only podsteward''s controller, and the agent on the pod''s node, report on a drain', reason: Forbidden}
      - {expression: '!("podsteward.io/spared" in variables.labels && object.metadata.?labels[?"podsteward.io/spared"].hasValue()) || authorizer.group("podsteward.io").resource("drains").check("write").allowed()', message: only podsteward sets podsteward.io/spared; you may remove it, reason: Forbidden}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata:
      name: podsteward-drain
      labels: {app.kubernetes.io/name: podsteward}
    spec:
      policyName: podsteward-drain
      validationActions: [Deny]
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata:
      name: podsteward-leader
      labels: {app.kubernetes.io/name: podsteward}
    spec:
      failurePolicy: Ignore
      paramKind: {apiVersion: apps/v1, kind: StatefulSet}
      matchConstraints:
        resourceRules:
        - apiGroups: ['']
          apiVersions: [v1]
          operations: [DELETE]
          resources: [pods]
        objectSelector:
          matchExpressions:
          - {key: podsteward.io/spared, operator: Exists}
      validations:
      - {expression: '!(request.userInfo.username in ["system:kube-controller-manager","system:serviceaccount:kube-system:daemon-set-controller","system:serviceaccount:kube-system:replicaset-controller","system:serviceaccount:kube-system:statefulset-controller"] && oldObject.metadata.ownerReferences.exists(each, each.uid == params.metadata.uid) && params.metadata.generation == int(oldObject.metadata.?labels[?"podsteward.io/spared"].orValue("").split(".")[0]) && !oldObject.metadata.?labels[?"podopslifecycle.kusionstack.io/to-delete"].hasValue() && oldObject.status.conditions.exists(each, each.type == "Ready" && each.status == "True") && (params.status.?currentReplicas.orValue(0) + params.status.?updatedReplicas.orValue(0) < int(oldObject.metadata.?labels[?"podsteward.io/spared"].orValue("").split(".")[1]) || params.status.?updatedReplicas.orValue(0) > int(oldObject.metadata.?labels[?"podsteward.io/spared"].orValue("").split(".")[2]) && params.status.?readyReplicas.orValue(0) < int(oldObject.metadata.?labels[?"podsteward.io/spared"].orValue("").split(".")[3])))', message: 'this member is updated last, and another member is being replaced', reason: Forbidden}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata:
      name: podsteward-leader
      labels: {app.kubernetes.io/name: podsteward}
    spec:
      policyName: podsteward-leader
      validationActions: [Deny]
      paramRef:
        selector: {}
        parameterNotFoundAction: Allow
