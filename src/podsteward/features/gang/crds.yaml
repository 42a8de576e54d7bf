# PodGroup and Queue, compatible with Volcano's. Fields that we do not read are kept as they come.
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata:
    name: podgroups.scheduling.volcano.sh
    labels: {app.kubernetes.io/managed-by: podsteward}
  spec:
    group: scheduling.volcano.sh
    scope: Namespaced
    names: {kind: PodGroup, plural: podgroups, singular: podgroup, shortNames: [pg, podgroup-v1beta1]}
    versions:
      - name: v1beta1
        served: true
        storage: true
        schema:
          openAPIV3Schema:
            type: object
            properties:
              spec:
                type: object
                properties:
                  minMember: &natural {type: integer, format: int32, minimum: 0}
                  minResources: &resources
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                      anyOf: [{type: integer}, {type: string}]
                      pattern: '^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$'
                  minTaskMember:
                    type: object
                    additionalProperties: &count {type: integer, format: int32}
                  queue: {type: string, default: default, maxLength: 253}
                  priorityClassName: {type: string}
                  networkTopology: &kept {x-kubernetes-preserve-unknown-fields: true}
                  subGroupPolicy: *kept
              status:
                type: object
                properties:
                  phase: {type: string}
                  conditions:
                    type: array
                    items:
                      type: object
                      properties:
                        type: {type: string}
                        status: {type: string}
                        reason: {type: string}
                        message: {type: string}
                        transitionID: {type: string}
                        lastTransitionTime: {type: string}
                  running: *count
                  succeeded: *count
                  failed: *count
        additionalPrinterColumns:
          - {name: Status, type: string, jsonPath: .status.phase}
          - {name: minMember, type: integer, jsonPath: .spec.minMember}
          - {name: Runnings, type: integer, jsonPath: .status.running}
          - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
          - {name: Queue, type: string, jsonPath: .spec.queue}
          - {name: Workload, type: string, jsonPath: '.metadata.annotations.podsteward\.io/workload'}
          - {name: Starts, type: string, jsonPath: '.metadata.annotations.podsteward\.io/starts'}
          - {name: Waiting for, type: string, jsonPath: '.status.conditions[?(@.type=="Unschedulable")].message'}
          - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Unschedulable")].reason', priority: 1}

- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata:
    name: queues.scheduling.volcano.sh
    labels: {app.kubernetes.io/managed-by: podsteward}
  spec:
    group: scheduling.volcano.sh
    scope: Cluster
    names: {kind: Queue, plural: queues, singular: queue, shortNames: [q, queue-v1beta1]}
    versions:
      - name: v1beta1
        served: true
        storage: true
        subresources: {status: {}}
        schema:
          openAPIV3Schema:
            type: object
            properties:
              spec:
                type: object
                properties:
                  capability: *resources
                  deserved: *resources
                  guarantee: {type: object, properties: {resource: *resources}}
                  weight: {type: integer, format: int32, minimum: 1, maximum: 65535, default: 1}
                  priority: *natural
                  reclaimable: {type: boolean}
                  parent: {type: string}
                  type: {type: string}
                  dequeueStrategy: {type: string}
                  affinity: *kept
                  extendClusters: *kept
              status:
                type: object
                properties:
                  state: {type: string}
                  allocated: *resources
                  reservation: *kept
                  pending: *count
                  inqueue: *count
                  running: *count
                  completed: *count
                  unknown: *count
        additionalPrinterColumns:
          - {name: State, type: string, jsonPath: .status.state}
          - {name: Pending, type: integer, jsonPath: .status.pending}
          - {name: Inqueue, type: integer, jsonPath: .status.inqueue}
          - {name: Running, type: integer, jsonPath: .status.running}
          - {name: Completed, type: integer, jsonPath: .status.completed}
          - {name: Allocated, type: string, jsonPath: .status.allocated}
          - {name: Capability, type: string, jsonPath: .spec.capability}
          - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
