# What each role may do, in the whole cluster and in podsteward's own namespace.
# The resources under podsteward.io do not exist: the guard policies ask who holds `write` on them.

webhook:
  cluster:
    # Marks a pod that is to be drained, and rehearses or finishes its DELETE.
    - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
    - {apiGroups: [podsteward.io], resources: [drains], verbs: [write]}
    # Reserves an eviction's slot, and tells a StatefulSet's pod from its successor.
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets/status], verbs: [patch]}
    - {apiGroups: [""], resources: [nodes], verbs: [get]}
    # Caps the evictions of a workload that has no budget.
    - {apiGroups: [apps], resources: [daemonsets, deployments, statefulsets], verbs: [get]}
    - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
    - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [get, list, watch]}
    # Sees whether Volcano or KusionStack runs.
    - {apiGroups: [apps], resources: [deployments], verbs: [list, watch]}
    - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], verbs: [list, watch]}
    - apiGroups: [apiextensions.k8s.io]
      resources: [customresourcedefinitions]
      resourceNames: [podgroups.scheduling.volcano.sh]
      verbs: [list, watch]
  namespace:
    # Sees whether an agent and a leader run, and reserves a place under the cap on evictions.
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [podsteward-evictions], verbs: [patch]}

controller:
  cluster:
    # Keeps gates, grants and holds, and deletes a pod that is drained or rolled back.
    - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
    - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
    - {apiGroups: [podsteward.io], resources: [drains, restartgrants], verbs: [write]}
    - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
    - {apiGroups: [""], resources: [namespaces, nodes, resourcequotas, services], verbs: [list, watch]}
    - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
    - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], verbs: [list, watch]}
    # Keeps the secret in the webhook's path.
    - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], resourceNames: [podsteward], verbs: [get, patch]}
    # Wakes the owner of an admitted gang, and suspends a Job that could not be placed.
    - {apiGroups: [apps], resources: [deployments], verbs: [list, watch]}
    - {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: [list, watch, patch]}
    - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, patch]}
    - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch, create, patch, delete]}
    - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [list, watch]}
    - {apiGroups: [scheduling.volcano.sh], resources: [queues/status], verbs: [patch]}
    # Creates the two CRDs where they are absent. It cannot change or delete one.
    - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [create]}
    - apiGroups: [apiextensions.k8s.io]
      resources: [customresourcedefinitions]
      resourceNames: [podgroups.scheduling.volcano.sh, queues.scheduling.volcano.sh]
      verbs: [get, list, watch]
  namespace:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [podsteward-controller, podsteward-mesh], verbs: [get, patch]}

# The policy podsteward-agent narrows its writes to its own node.
agent:
  cluster:
    - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
    - {apiGroups: [podsteward.io], resources: [restartrequests], verbs: [write]}
    - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
    - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
    - {apiGroups: [""], resources: [nodes], verbs: [get]}
  namespace:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [podsteward-controller], verbs: [get]}

certs:
  cluster:
    - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [zz-podsteward], verbs: [list, watch, patch]}
    - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], resourceNames: [podsteward], verbs: [list, watch, patch]}
  namespace:
    - {apiGroups: [""], resources: [secrets], verbs: [create]}
    - {apiGroups: [""], resources: [secrets], resourceNames: [podsteward-tls, podsteward-tls-ca], verbs: [list, watch, patch]}
    # The Secrets belong to it, and so go with it.
    - {apiGroups: [apps], resources: [deployments], resourceNames: [podsteward-certs], verbs: [get]}

uninstall:
  cluster:
    - apiGroups: [admissionregistration.k8s.io]
      resources: &admission [mutatingwebhookconfigurations, validatingwebhookconfigurations, validatingadmissionpolicies, validatingadmissionpolicybindings]
      verbs: [list]
    - apiGroups: [admissionregistration.k8s.io]
      resources: *admission
      resourceNames: [zz-podsteward, podsteward, podsteward-drain, podsteward-liveness]
      verbs: [get, delete]
    - {apiGroups: [""], resources: [pods], verbs: [get, list, patch, delete]}
    - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
    - {apiGroups: [podsteward.io], resources: [drains], verbs: [write]}
    - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [list]}
    - {apiGroups: [batch], resources: [jobs], verbs: [list, patch]}
    - {apiGroups: [batch], resources: [cronjobs], verbs: [list]}
    - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  namespace:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [podsteward], verbs: [get]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [podsteward-controller], verbs: [get]}
    - {apiGroups: [apps], resources: [deployments/scale], resourceNames: [podsteward-controller], verbs: [patch]}
