# `make chart` writes this from the rights that the manager and the features declare.
# The resources under podsteward.io do not exist: the guards ask who holds `write` on them.
webhook:
  cluster:
    # Reads the secrets in its paths.
    - {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["validatingwebhookconfigurations"], "verbs": ["list", "watch"]}
    # Reads what pods inherit.
    - {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list", "watch"]}
    # Sees whether a pod's group is admitted.
    - {"apiGroups": ["scheduling.volcano.sh"], "resources": ["podgroups"], "verbs": ["get", "list", "watch"]}
    # Looks for Volcano's scheduler.
    - {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["list", "watch"]}
    # Sees whose the CRD is.
    - {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "resourceNames": ["podgroups.scheduling.volcano.sh"], "verbs": ["list", "watch"]}
    # Reads a namespace's Consul labels.
    - {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "list", "watch"]}
    # Marks a pod, and tries or ends its DELETE.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch", "patch", "delete"]}
    # Passes the guard on marks.
    - {"apiGroups": ["podsteward.io"], "resources": ["drains"], "verbs": ["write"]}
    # Finds an evicted pod's budget.
    - {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": ["list"]}
    # Takes a slot in it.
    - {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets/status"], "verbs": ["patch"]}
    # Reads the cap on evictions.
    - {"apiGroups": ["apps"], "resources": ["daemonsets", "deployments", "statefulsets"], "verbs": ["get"]}
    # Sees whether two copies can share a volume.
    - {"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": ["get"]}
    # Tells a StatefulSet's pod from its successor.
    - {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}
    # Lets a terminating namespace's pods go.
    - {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list", "watch"]}
    # Looks for KusionStack.
    - {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["validatingwebhookconfigurations"], "verbs": ["list", "watch"]}
  namespace:
    # Looks for replicas of an older release.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}
    # Sees whether an agent runs.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["list", "watch"]}
    # Sees whether a controller leads.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "list", "watch", "create"]}
    # Takes a place under the cap.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": ["podsteward-evictions"], "verbs": ["patch"]}
controller:
  cluster:
    # Reads what pods inherit.
    - {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list", "watch"]}
    # Reports near misses.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]}
    # Follows the pods' owners.
    - {"apiGroups": ["apps"], "resources": ["daemonsets", "deployments", "replicasets", "statefulsets"], "verbs": ["list", "watch"]}
    # Follows the pods' owners.
    - {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["list", "watch"]}
    # Records Events.
    - {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create", "patch"]}
    # Follows the webhook's path.
    - {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["validatingwebhookconfigurations"], "verbs": ["list", "watch"]}
    # Keeps a secret in it.
    - {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["validatingwebhookconfigurations"], "resourceNames": ["podsteward"], "verbs": ["get", "patch"]}
    # Releases members, and rolls them back.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch", "patch", "delete"]}
    # Counts the room.
    - {"apiGroups": [""], "resources": ["nodes", "resourcequotas"], "verbs": ["list", "watch"]}
    # Learns by a dry run what admission adds to a template.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}
    # Sees which nodes a member's volumes reach.
    - {"apiGroups": [""], "resources": ["persistentvolumeclaims", "persistentvolumes"], "verbs": ["list", "watch"]}
    # Sees which resources device claims supply.
    - {"apiGroups": ["resource.k8s.io"], "resources": ["deviceclasses"], "verbs": ["list", "watch"]}
    # Orders the groups.
    - {"apiGroups": ["scheduling.k8s.io"], "resources": ["priorityclasses"], "verbs": ["list", "watch"]}
    # Wakes a refused owner, and lets an edit reach a waiting gang.
    - {"apiGroups": ["apps"], "resources": ["daemonsets", "replicasets", "statefulsets"], "verbs": ["patch"]}
    # Wakes a Job, and suspends one that was not placed.
    - {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["patch"]}
    # Admits groups, and keeps automatic ones.
    - {"apiGroups": ["scheduling.volcano.sh"], "resources": ["podgroups"], "verbs": ["list", "watch", "create", "patch", "delete"]}
    # Reads the limits.
    - {"apiGroups": ["scheduling.volcano.sh"], "resources": ["queues"], "verbs": ["list", "watch"]}
    # Reports their use.
    - {"apiGroups": ["scheduling.volcano.sh"], "resources": ["queues/status"], "verbs": ["patch"]}
    # Creates absent CRDs. It can delete none.
    - {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "verbs": ["create"]}
    # Adds new columns, if the CRD is ours.
    - {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "resourceNames": ["podgroups.scheduling.volcano.sh"], "verbs": ["patch"]}
    # Sees whose they are.
    - {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "resourceNames": ["podgroups.scheduling.volcano.sh", "queues.scheduling.volcano.sh"], "verbs": ["get", "list", "watch"]}
    # Records a pod's name, and holds its drain.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch", "patch"]}
    # Passes the guard on holds.
    - {"apiGroups": ["podsteward.io"], "resources": ["drains"], "verbs": ["write"]}
    # Names the cluster and the pods.
    - {"apiGroups": [""], "resources": ["namespaces", "services"], "verbs": ["list", "watch"]}
    # Grants restarts.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch", "patch"]}
    # Passes the guards on grants and claims.
    - {"apiGroups": ["podsteward.io"], "resources": ["restartgrants", "drains"], "verbs": ["write"]}
    # Replaces a pod that restarts do not mend.
    - {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]}
    # Records a replacement, for the back-off.
    - {"apiGroups": ["apps"], "resources": ["daemonsets", "replicasets", "statefulsets"], "verbs": ["patch"]}
    # Sees where restarts are paused.
    - {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list", "watch"]}
    # Marks a pod, and deletes a drained one.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch", "patch", "delete"]}
    # Keeps the readiness gate.
    - {"apiGroups": [""], "resources": ["pods/status"], "verbs": ["patch"]}
    # Passes the guard on marks and claims.
    - {"apiGroups": ["podsteward.io"], "resources": ["drains"], "verbs": ["write"]}
    # Withdraws a pod from its Services.
    - {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch", "patch"]}
    # The same, for older balancers.
    - {"apiGroups": [""], "resources": ["endpoints"], "verbs": ["get", "patch"]}
    # Leaves a Service for peer discovery alone.
    - {"apiGroups": [""], "resources": ["services"], "verbs": ["get"]}
    # Finds a leaving pod's budget.
    - {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": ["list"]}
    # Takes a slot in it.
    - {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets/status"], "verbs": ["patch"]}
    # Counts a DaemonSet's pods.
    - {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch"]}
    # Looks for KusionStack.
    - {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["validatingwebhookconfigurations"], "verbs": ["list", "watch"]}
  namespace:
    # Counts what it has done.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": ["podsteward-tally"], "verbs": ["get", "patch"]}
    # Stands for election.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["create"]}
    # Leads.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": ["podsteward-controller"], "verbs": ["get", "patch"]}
    # Reports on Consul.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["create"]}
    # Reports on Consul.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": ["podsteward-mesh"], "verbs": ["patch"]}
    # Sees which agents run.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["list", "watch"]}
agent:
  cluster:
    # Reads what pods inherit.
    - {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list", "watch"]}
    # Asks for restarts. A policy keeps it to its node.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch", "patch"]}
    # Passes the guard on requests.
    - {"apiGroups": ["podsteward.io"], "resources": ["restartrequests"], "verbs": ["write"]}
    # Records Events.
    - {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create", "patch"]}
    # Sees where restarts are paused.
    - {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list", "watch"]}
    # Reads its kubelet's version.
    - {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}
    # Reports on its node's draining pods.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch", "patch"]}
    # Passes the guard on those reports.
    - {"apiGroups": ["podsteward.io"], "resources": ["drainreports"], "verbs": ["write"]}
  namespace:
    # Keeps its heartbeat.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["create", "patch"]}
    # Sees whether one leads.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": ["podsteward-controller"], "verbs": ["get"]}
certs:
  cluster:
    # Keeps the caBundle.
    - {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["mutatingwebhookconfigurations"], "resourceNames": ["zz-podsteward"], "verbs": ["list", "watch", "patch"]}
    # Keeps the caBundle.
    - {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["validatingwebhookconfigurations"], "resourceNames": ["podsteward"], "verbs": ["list", "watch", "patch"]}
  namespace:
    # Stores the CA and the serving pair.
    - {"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]}
    # Renews them.
    - {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["podsteward-tls", "podsteward-tls-ca"], "verbs": ["list", "watch", "patch"]}
    # Finds their owner.
    - {"apiGroups": ["apps"], "resources": ["deployments"], "resourceNames": ["podsteward-certs"], "verbs": ["get"]}
uninstall:
  cluster:
    # Finds our webhooks and guards.
    - {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["mutatingwebhookconfigurations", "validatingwebhookconfigurations", "validatingadmissionpolicies", "validatingadmissionpolicybindings"], "verbs": ["list"]}
    # Finds the pods that still need us.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}
    # Finds their workloads.
    - {"apiGroups": ["apps"], "resources": ["daemonsets", "deployments", "replicasets", "statefulsets"], "verbs": ["list"]}
    # Finds their workloads.
    - {"apiGroups": ["batch"], "resources": ["cronjobs", "jobs"], "verbs": ["list"]}
    # Deletes them.
    - {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["mutatingwebhookconfigurations", "validatingwebhookconfigurations", "validatingadmissionpolicies", "validatingadmissionpolicybindings"], "resourceNames": ["zz-podsteward", "podsteward", "podsteward-liveness", "podsteward-drain"], "verbs": ["get", "delete"]}
    # Removes scheduling gates.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"]}
    # Resumes the Jobs that we suspended.
    - {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["list", "patch"]}
    # Sees whether an entry's pod is gone.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
    # Names the cluster.
    - {"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["kube-system"], "verbs": ["get"]}
    # Puts endpoints back.
    - {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "patch"]}
    # The same, for older balancers.
    - {"apiGroups": [""], "resources": ["endpoints"], "verbs": ["get", "patch"]}
    # Reads the timing that pods inherit.
    - {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list"]}
    # Finds their IP family.
    - {"apiGroups": [""], "resources": ["services"], "verbs": ["get"]}
    # Finishes or cancels drains.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "patch", "delete"]}
    # Opens readiness gates.
    - {"apiGroups": [""], "resources": ["pods/status"], "verbs": ["patch"]}
    # Passes the guard on marks.
    - {"apiGroups": ["podsteward.io"], "resources": ["drains"], "verbs": ["write"]}
  namespace:
    # Reads the configuration.
    - {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["podsteward"], "verbs": ["get"]}
    # Sees whether one leads.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": ["podsteward-controller"], "verbs": ["get"]}
    # Stops the controllers.
    - {"apiGroups": ["apps"], "resources": ["deployments/scale"], "resourceNames": ["podsteward-controller"], "verbs": ["patch"]}
