# `make chart` writes this from the rights that the manager and the features declare.
# The resources under podsteward.io do not exist: the guards ask who holds `write` on them.
webhook:
  cluster:
    # Reads the secrets in its paths.
    - {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["validatingwebhookconfigurations"], "verbs": ["list", "watch"]}
    # Sees whether a review comes from a pod.
    - {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list"]}
    # Reads what pods inherit.
    - {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list", "watch"]}
    # Reads the size of a workload of a custom kind.
    - {"apiGroups": ["*"], "resources": ["*/scale"], "verbs": ["get"]}
    # Sees whether a pod's group is admitted.
    - {"apiGroups": ["scheduling.volcano.sh"], "resources": ["podgroups"], "verbs": ["get", "list", "watch"]}
    # Sees which resources a namespace's Queue names.
    - {"apiGroups": ["scheduling.volcano.sh"], "resources": ["queues"], "verbs": ["list", "watch"]}
    # Sees which Queue a namespace uses.
    - {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list", "watch"]}
    # Looks for Volcano's scheduler.
    - {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["list", "watch"]}
    # Sees whose the CRD is.
    - {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "resourceNames": ["podgroups.scheduling.volcano.sh"], "verbs": ["list", "watch"]}
    # Knows the scheduler's own gangs.
    - {"apiGroups": ["scheduling.k8s.io"], "resources": ["podgroups"], "verbs": ["list", "watch"]}
    # Reads a namespace's Consul labels.
    - {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "list", "watch"]}
    # Marks a pod, and tries its DELETE as a dry run.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch", "patch", "delete"]}
    # Passes the guard on marks.
    - {"apiGroups": ["podsteward.io"], "resources": ["drains"], "verbs": ["write"]}
    # Finds an evicted pod's budget.
    - {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": ["list"]}
    # Takes a slot in it.
    - {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets/status"], "verbs": ["patch"]}
    # Reads how many pods may be out.
    - {"apiGroups": ["apps"], "resources": ["daemonsets", "deployments", "replicasets", "statefulsets"], "verbs": ["get"]}
    # Sees whether two copies can share a volume.
    - {"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": ["get"]}
    # Sees whether a pod's node is leaving.
    - {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}
    # Reads when it ends.
    - {"apiGroups": ["karpenter.sh"], "resources": ["nodeclaims"], "verbs": ["get"]}
    # Says who was spared, and why.
    - {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create", "patch"]}
    # Lets a terminating namespace's pods go.
    - {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list", "watch"]}
    # Looks for KusionStack, and for webhooks that could refuse a deletion.
    - {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["validatingwebhookconfigurations"], "verbs": ["list", "watch"]}
  namespace:
    # Reads Consul's version.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["list", "watch"]}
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
    # Reads the size of a workload of a custom kind.
    - {"apiGroups": ["*"], "resources": ["*/scale"], "verbs": ["get"]}
    # Records Events.
    - {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create", "patch"]}
    # Follows the webhook's path.
    - {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["validatingwebhookconfigurations"], "verbs": ["list", "watch"]}
    # Keeps a secret in it.
    - {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["validatingwebhookconfigurations"], "resourceNames": ["podsteward"], "verbs": ["get", "patch"]}
    # Spares victims.
    - {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": ["list", "watch"]}
    # Releases members, and rolls them back.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch", "patch", "delete"]}
    # Counts the room.
    - {"apiGroups": [""], "resources": ["nodes", "resourcequotas"], "verbs": ["list", "watch"]}
    # Learns by a dry run what admission adds to a template.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}
    # Sees which nodes a member's volumes reach.
    - {"apiGroups": [""], "resources": ["persistentvolumeclaims", "persistentvolumes"], "verbs": ["list", "watch"]}
    # Sees where new ones go.
    - {"apiGroups": ["storage.k8s.io"], "resources": ["csinodes", "storageclasses"], "verbs": ["list", "watch"]}
    # Counts devices.
    - {"apiGroups": ["resource.k8s.io"], "resources": ["deviceclasses", "resourceclaims", "resourceclaimtemplates", "resourceslices"], "verbs": ["list", "watch"]}
    # Knows the scheduler's own gangs.
    - {"apiGroups": ["scheduling.k8s.io"], "resources": ["podgroups"], "verbs": ["list", "watch"]}
    # Looks for cluster-autoscaler.
    - {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["cluster-autoscaler-status"], "verbs": ["list", "watch"]}
    # Looks for autoscalers.
    - {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "resourceNames": ["nodepools.karpenter.sh", "provisioningrequests.autoscaling.x-k8s.io"], "verbs": ["list", "watch"]}
    # Labels them for steering, where Karpenter runs.
    - {"apiGroups": [""], "resources": ["nodes"], "verbs": ["patch"]}
    # Orders the groups.
    - {"apiGroups": ["scheduling.k8s.io"], "resources": ["priorityclasses"], "verbs": ["list", "watch"]}
    # Wakes a refused owner, lets an edit reach a waiting gang, and makes room for a rollout.
    - {"apiGroups": ["apps"], "resources": ["daemonsets", "replicasets", "statefulsets"], "verbs": ["patch"]}
    # Wakes a Job, and suspends one that was not placed.
    - {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["patch"]}
    # Admits groups, and keeps automatic ones.
    - {"apiGroups": ["scheduling.volcano.sh"], "resources": ["podgroups"], "verbs": ["list", "watch", "create", "patch", "delete"]}
    # Fails a Job at its time limit, and stops its clock.
    - {"apiGroups": ["batch"], "resources": ["jobs/status"], "verbs": ["patch"]}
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
    # Finds a restarted pod's budget.
    - {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": ["list"]}
    # Takes a slot in it.
    - {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets/status"], "verbs": ["patch"]}
    # Replaces a pod that restarts do not mend.
    - {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]}
    # Records a replacement, for the back-off.
    - {"apiGroups": ["apps"], "resources": ["daemonsets", "replicasets", "statefulsets"], "verbs": ["patch"]}
    # Sees where restarts are paused.
    - {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list", "watch"]}
    # Marks a pod, and deletes a drained one.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch", "patch", "delete"]}
    # Starts a replacement.
    - {"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}
    # Reads its template.
    - {"apiGroups": ["apps"], "resources": ["replicasets"], "verbs": ["get"]}
    # Makes the ReplicaSet its owner.
    - {"apiGroups": ["apps"], "resources": ["replicasets/finalizers"], "verbs": ["update"]}
    # Keeps the readiness gate.
    - {"apiGroups": [""], "resources": ["pods/status"], "verbs": ["patch"]}
    # Passes the guard on marks and claims.
    - {"apiGroups": ["podsteward.io"], "resources": ["drains"], "verbs": ["write"]}
    # Withdraws a pod from its Services.
    - {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch", "patch"]}
    # The same, for older balancers.
    - {"apiGroups": [""], "resources": ["endpoints"], "verbs": ["get", "list", "patch"]}
    # Leaves a Service for peer discovery alone.
    - {"apiGroups": [""], "resources": ["services"], "verbs": ["get"]}
    # Finds a leaving pod's budget.
    - {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": ["list", "watch"]}
    # Moves a last pod off a node that ends.
    - {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]}
    # Sees whether a pod is the last.
    - {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["get"]}
    # Sees whether two copies can share a volume.
    - {"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": ["get"]}
    # Reads when a node ends.
    - {"apiGroups": ["karpenter.sh"], "resources": ["nodeclaims"], "verbs": ["get"]}
    # Takes a slot in it.
    - {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets/status"], "verbs": ["patch"]}
    # Counts a DaemonSet's pods, and sees nodes leave.
    - {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "watch"]}
    # Looks for KusionStack.
    - {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["validatingwebhookconfigurations"], "verbs": ["list", "watch"]}
  namespace:
    # Counts what it has done.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": ["podsteward-tally"], "verbs": ["get", "patch"]}
    # Stands for election.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["create"]}
    # Leads.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": ["podsteward-controller"], "verbs": ["get", "patch"]}
    # Asks for nodes.
    - {"apiGroups": [""], "resources": ["pods", "podtemplates"], "verbs": ["list", "watch", "create", "delete"]}
    # Asks for nodes.
    - {"apiGroups": ["resource.k8s.io"], "resources": ["resourceclaimtemplates"], "verbs": ["list", "watch", "create", "delete"]}
    # Asks for nodes.
    - {"apiGroups": ["autoscaling.x-k8s.io"], "resources": ["provisioningrequests"], "verbs": ["list", "watch", "create", "delete"]}
    # Records each day's use.
    - {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "create", "patch", "delete"]}
    # Reports on Consul, and keeps each name for its namespace.
    - {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["list", "watch", "create", "patch"]}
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
    - {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["mutatingwebhookconfigurations", "validatingwebhookconfigurations", "validatingadmissionpolicies", "validatingadmissionpolicybindings"], "resourceNames": ["zz-podsteward", "podsteward", "podsteward-liveness", "podsteward-drain", "podsteward-leader"], "verbs": ["get", "delete"]}
    # Takes that label off.
    - {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "patch"]}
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
    # Finishes no eviction against one.
    - {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": ["list"]}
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
    # Takes back what asks for nodes.
    - {"apiGroups": [""], "resources": ["pods", "podtemplates"], "verbs": ["list", "delete"]}
    # Takes back what asks for nodes.
    - {"apiGroups": ["resource.k8s.io"], "resources": ["resourceclaimtemplates"], "verbs": ["list", "delete"]}
    # Takes back what asks for nodes.
    - {"apiGroups": ["autoscaling.x-k8s.io"], "resources": ["provisioningrequests"], "verbs": ["list", "delete"]}
