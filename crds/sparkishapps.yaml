# The only copy: the chart installs this file, and `sparkish run` validates manifests against it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sparkishapps.sparkish.io
  annotations:
    # Increment this when a field is added: the operator refuses to start on an older CRD.
    sparkish.io/revision: "4"
    # Deleting a CRD deletes every app, so `helm uninstall` keeps it.
    helm.sh/resource-policy: keep
spec:
  group: sparkish.io
  scope: Namespaced
  names:
    kind: SparkishApp
    plural: sparkishapps
    singular: sparkishapp
    shortNames: [ska]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.executor.instances
          statusReplicasPath: .status.executors.pods
          labelSelectorPath: .status.executors.selector
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Tasks, type: string, jsonPath: .status.progress}
        - {name: Executors, type: integer, jsonPath: .status.executors.ready}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Finished")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Position, type: integer, priority: 1, jsonPath: .status.queue.position}
        - {name: Driver, type: string, priority: 1, jsonPath: .status.driverPod}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Finished")].message'}
      schema:
        openAPIV3Schema:
          description: One run of a PySpark RDD program, with its own driver pod and executor pods.
          type: object
          required: [spec]
          x-kubernetes-validations:
            # Suspending makes the spec mutable, and the status would then describe a program that never ran.
            - rule: "!has(oldSelf.status) || !has(oldSelf.status.completionTime) || self.spec.suspend == oldSelf.spec.suspend"
              fieldPath: .spec.suspend
              reason: FieldValueForbidden
              message: cannot change once the app has finished; to run it again, use `kubectl replace --force`
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: The program to run, its dependencies and its resources.
              type: object
              properties:
                source:
                  description: The source code of the Python program. Set this or `mainApplicationFile`.
                  type: string
                  minLength: 1
                  maxLength: 262144
                mainApplicationFile:
                  description: The program, as a path in the image or in a volume, or as a URL.
                  type: string
                  minLength: 1
                  maxLength: 4096
                arguments:
                  description: The program's arguments. They are passed to `sys.argv` unchanged.
                  type: array
                  maxItems: 4096
                  items: {type: string, pattern: '^[^\x00]*$'}
                image:
                  description: The image of the driver and the executors. The default is the chart's `executorImage`.
                  type: string
                  maxLength: 1024
                  pattern: '^\S*$'
                imagePullPolicy:
                  description: The pull policy of `image`, as in a container. The default is the chart's `executorImage.pullPolicy`.
                  type: string
                  enum: [Always, IfNotPresent, Never]
                deps:
                  description: Dependencies that are not in the image.
                  type: object
                  properties:
                    pyFiles:
                      description: Paths or URLs of modules and zip files that the driver and tasks can import.
                      type: array
                      maxItems: 256
                      items: &reference {type: string, minLength: 1, maxLength: 4096}
                    files:
                      description: Paths or URLs of files that the driver and tasks locate with `SparkFiles.get`.
                      type: array
                      maxItems: 256
                      items: *reference
                    archives:
                      description: >-
                        Paths or URLs of zip and tar archives that each pod extracts into its working directory.
                        A `#name` suffix names the directory.
                      type: array
                      maxItems: 256
                      items: *reference
                    pip:
                      description: >-
                        Requirements that each pod installs at start-up, such as `numpy==2.1.*`.
                        For a private index, set `PIP_INDEX_URL` in `env`.
                      type: array
                      maxItems: 256
                      items:
                        <<: *reference
                        x-kubernetes-validations:
                          - rule: "!self.startsWith('-')"
                            message: must be a requirement specifier; set pip's options in spec.env, such as PIP_INDEX_URL
                env:
                  description: Environment variables of the driver and the executors, as in a container. `$(NAME)` is not expanded.
                  type: array
                  maxItems: 512
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string, maxLength: 253, pattern: '^[ -<>-~]+$'}
                      value: {type: string, pattern: '^[^\x00]*$'}
                      valueFrom:
                        type: object
                        minProperties: 1
                        maxProperties: 1
                        properties:
                          secretKeyRef: &key
                            type: object
                            required: [name, key]
                            properties: {name: {type: string}, key: {type: string}, optional: {type: boolean}}
                          configMapKeyRef: *key
                          fieldRef:
                            type: object
                            required: [fieldPath]
                            properties: {fieldPath: {type: string}, apiVersion: {type: string}}
                          resourceFieldRef:
                            type: object
                            required: [resource]
                            properties:
                              resource: {type: string}
                              containerName: {type: string}
                              divisor: {x-kubernetes-int-or-string: true}
                    x-kubernetes-validations:
                      - rule: "!has(self.value) || !has(self.valueFrom)"
                        message: set value or valueFrom, not both
                envFrom:
                  description: Secrets and ConfigMaps whose keys become environment variables, as in a container.
                  type: array
                  maxItems: 64
                  items:
                    type: object
                    properties:
                      prefix: {type: string}
                      secretRef: &objectReference
                        type: object
                        required: [name]
                        properties: {name: {type: string}, optional: {type: boolean}}
                      configMapRef: *objectReference
                    x-kubernetes-validations:
                      - rule: has(self.secretRef) != has(self.configMapRef)
                        message: set exactly one of secretRef and configMapRef
                serviceAccount:
                  description: The service account of the app's pods, for example for cloud workload identity. It needs no RBAC roles.
                  type: string
                  maxLength: 253
                  pattern: '^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$'
                imagePullSecrets:
                  description: Secrets for pulling the image, as in a pod.
                  type: array
                  maxItems: 64
                  items:
                    type: object
                    required: [name]
                    properties: {name: {type: string}}
                nodeSelector: &labels
                  description: Labels that the nodes of the app's pods must have.
                  type: object
                  maxProperties: 128
                  additionalProperties: {type: string, maxLength: 63}
                tolerations:
                  description: Tolerations of the app's pods, as in a pod.
                  type: array
                  maxItems: 128
                  items:
                    type: object
                    properties:
                      key: {type: string}
                      operator: {type: string}
                      value: {type: string}
                      effect: {type: string, enum: ["", NoSchedule, PreferNoSchedule, NoExecute]}
                      tolerationSeconds: &count {type: integer, format: int64}
                volumes:
                  description: Volumes of the app's pods, as in a pod.
                  type: array
                  maxItems: 128
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      name: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
                volumeMounts:
                  description: Volume mounts of the driver and executor containers, as in a container.
                  type: array
                  maxItems: 128
                  items:
                    type: object
                    required: [name, mountPath]
                    properties:
                      name: {type: string}
                      mountPath: {type: string, minLength: 1}
                      subPath: {type: string}
                      subPathExpr: {type: string}
                      readOnly: {type: boolean}
                      recursiveReadOnly: {type: string}
                      mountPropagation: {type: string}
                priorityClassName:
                  description: The PriorityClass of the app's pods, which also orders the apps that wait for capacity.
                  type: string
                  maxLength: 253
                  pattern: '^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$'
                podLabels:
                  <<: *labels
                  description: Labels of the app's pods, in addition to those that they inherit from `metadata.labels`.
                podAnnotations:
                  description: Annotations of the app's pods.
                  type: object
                  maxProperties: 128
                  additionalProperties: {type: string}
                podSecurityContext:
                  description: "The security context of the app's pods, as in a pod, such as `fsGroup: 65532`."
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                securityContext:
                  description: The security context of the driver and executor containers, as in a container.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                sparkConf:
                  description: "`spark.*` settings. Values are strings, so quote numbers and booleans."
                  type: object
                  maxProperties: 512
                  additionalProperties: {type: string}
                driver:
                  description: The pod that runs the program and its scheduler.
                  type: object
                  default: {}
                  properties:
                    cores:
                      description: The number of cores, such as `1`, `0.5` or `500m`. It is the CPU request, unless `coreRequest` is set.
                      default: 100m
                      # Any `type` would reject either 0.5 or 500m, so each invalid kind of value is excluded explicitly.
                      <<: &cpu
                        x-kubernetes-preserve-unknown-fields: true
                        minimum: 0
                        exclusiveMinimum: true
                        maximum: 4096
                        pattern: '^([1-9][0-9]{0,6}m|[1-9][0-9]{0,3}(\.[0-9]{1,3})?|0?\.([1-9][0-9]{0,2}|0[1-9][0-9]?|00[1-9]))$'
                        maxItems: 0
                        maxProperties: 0
                        not: {enum: [true, false, [], {}]}
                    coreRequest: &coreRequest
                      description: The CPU request, such as `500m`, where it differs from `cores`.
                      <<: *cpu
                    coreLimit: &coreLimit
                      description: The CPU limit. There is none unless this is set.
                      <<: *cpu
                    memory:
                      description: The memory request and limit, such as `512Mi` or `2Gi`.
                      default: 512Mi
                      <<: &size
                        x-kubernetes-int-or-string: true
                        maxLength: 24
                        x-kubernetes-validations:
                          - rule: >-
                              string(self).matches('^[0-9]+([.][0-9]+)?([KMGT]i|[kMGT])?$')
                              && quantity(string(self)).compareTo(quantity('1Mi')) >= 0
                            message: >-
                              must be a Kubernetes quantity of 1Mi or more, such as 512Mi or 2Gi
                              (Spark's 512m is written 512Mi, and its 2g is written 2Gi)
                    disk: &disk
                      description: The ephemeral-storage request, such as `10Gi`. Shuffles, cached blocks, spills and pip packages use it.
                      <<: *size
                    diskLimit: &diskLimit
                      description: The ephemeral-storage limit of the pod.
                      <<: *size
                    template: &template
                      description: >-
                        A pod template. The container named `driver` or `executor` is the main one,
                        and any other is a sidecar.
                      type: object
                      properties:
                        metadata:
                          type: object
                          properties:
                            labels: {type: object, additionalProperties: {type: string, maxLength: 63}}
                            annotations: {type: object, additionalProperties: {type: string}}
                        spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
                  x-kubernetes-validations: &diskRules
                    - rule: >-
                        !has(self.disk) || !has(self.diskLimit)
                        || quantity(string(self.diskLimit)).compareTo(quantity(string(self.disk))) >= 0
                      fieldPath: .diskLimit
                      message: must be at least disk
                executor:
                  description: The pods that run tasks.
                  type: object
                  default: {}
                  properties:
                    instances:
                      description: The number of executors. `kubectl scale` sets this.
                      default: 2
                      <<: &executors {type: integer, format: int32, minimum: 0, maximum: 10000}
                    cores:
                      description: >-
                        The number of cores of each executor, such as `2`, `0.5` or `500m`. Rounded up, it is the number of task slots.
                        It is also the CPU request, unless `coreRequest` is set.
                      default: 1
                      <<: *cpu
                    coreRequest: *coreRequest
                    coreLimit: *coreLimit
                    memory:
                      description: The memory request and limit of each executor, such as `512Mi` or `2Gi`.
                      default: 1Gi
                      <<: *size
                    disk: *disk
                    diskLimit: *diskLimit
                    template: *template
                  x-kubernetes-validations: *diskRules
                nodeData:
                  description: Input files on the nodes' local disks. Needs hostPath volumes, which Pod Security may forbid.
                  type: object
                  required: [path]
                  properties:
                    path:
                      description: The directory, which must exist on each selected node. Executors there mount it read-only at the same path.
                      type: string
                      maxLength: 4096
                      x-kubernetes-validations:
                        - rule: self.matches('^/+[^/]') && !self.matches('/[.][.](/|$)')
                          message: must be an absolute path below /, without '..'
                    nodeSelector:
                      <<: *labels
                      description: Labels of the nodes that store the files. The default is every Linux node.
                dynamicAllocation:
                  description: Scales the number of executors with the number of pending and running tasks.
                  type: object
                  default: {enabled: false, minExecutors: 0, maxExecutors: 10}
                  properties:
                    enabled: {description: Whether dynamic allocation is enabled., type: boolean, default: false}
                    minExecutors: {description: The minimum number of executors., default: 0, <<: *executors}
                    maxExecutors: {description: The maximum number of executors., default: 10, type: integer, format: int32, minimum: 1, maximum: 10000}
                  x-kubernetes-validations:
                    - rule: self.minExecutors <= self.maxExecutors
                      fieldPath: .maxExecutors
                      message: must be at least minExecutors
                backoffLimit:
                  description: The number of retries after the program fails or its driver is lost.
                  default: 0
                  <<: &nonNegative {type: integer, format: int32, minimum: 0, maximum: 2147483647}
                startTimeoutSeconds:
                  description: The app fails if its program has not started after this many seconds. Time spent queued behind other apps is not counted. An attempt also fails when a job has had no executor for this long.
                  default: 600
                  <<: &seconds {type: integer, format: int32, minimum: 1, maximum: 2147483647}
                activeDeadlineSeconds:
                  description: The app fails after it has been active for this many seconds, over all of its attempts.
                  <<: *seconds
                ttlSecondsAfterFinished:
                  description: The app is deleted this many seconds after it has finished.
                  <<: *nonNegative
                suspend:
                  description: While true the app has no running pods, and any field may be edited. Resuming runs the program from the beginning.
                  type: boolean
                  default: false
              x-kubernetes-validations:
                - rule: has(self.source) != has(self.mainApplicationFile)
                  message: set exactly one of source and mainApplicationFile
                # The API server can estimate the cost of comparing optional values only inside a list.
                - &immutable
                  fieldPath: .source
                  rule: oldSelf.suspend || [self.?source] == [oldSelf.?source]
                  reason: FieldValueForbidden
                  message: can change only while the app is suspended; to run it again, use `kubectl replace --force`
                - {<<: *immutable, fieldPath: .mainApplicationFile, rule: 'oldSelf.suspend || [self.?mainApplicationFile] == [oldSelf.?mainApplicationFile]'}
                - {<<: *immutable, fieldPath: .arguments, rule: 'oldSelf.suspend || [self.?arguments] == [oldSelf.?arguments]'}
                - {<<: *immutable, fieldPath: .image, rule: 'oldSelf.suspend || [self.?image] == [oldSelf.?image]'}
                - {<<: *immutable, fieldPath: .imagePullPolicy, rule: 'oldSelf.suspend || [self.?imagePullPolicy] == [oldSelf.?imagePullPolicy]'}
                - {<<: *immutable, fieldPath: .deps, rule: 'oldSelf.suspend || [self.?deps] == [oldSelf.?deps]'}
                - {<<: *immutable, fieldPath: .env, rule: 'oldSelf.suspend || [self.?env] == [oldSelf.?env]'}
                - {<<: *immutable, fieldPath: .envFrom, rule: 'oldSelf.suspend || [self.?envFrom] == [oldSelf.?envFrom]'}
                - {<<: *immutable, fieldPath: .serviceAccount, rule: 'oldSelf.suspend || [self.?serviceAccount] == [oldSelf.?serviceAccount]'}
                - {<<: *immutable, fieldPath: .imagePullSecrets, rule: 'oldSelf.suspend || [self.?imagePullSecrets] == [oldSelf.?imagePullSecrets]'}
                - {<<: *immutable, fieldPath: .nodeSelector, rule: 'oldSelf.suspend || [self.?nodeSelector] == [oldSelf.?nodeSelector]'}
                - {<<: *immutable, fieldPath: .tolerations, rule: 'oldSelf.suspend || [self.?tolerations] == [oldSelf.?tolerations]'}
                - {<<: *immutable, fieldPath: .volumes, rule: 'oldSelf.suspend || [self.?volumes] == [oldSelf.?volumes]'}
                - {<<: *immutable, fieldPath: .volumeMounts, rule: 'oldSelf.suspend || [self.?volumeMounts] == [oldSelf.?volumeMounts]'}
                - {<<: *immutable, fieldPath: .priorityClassName, rule: 'oldSelf.suspend || [self.?priorityClassName] == [oldSelf.?priorityClassName]'}
                - {<<: *immutable, fieldPath: .podLabels, rule: 'oldSelf.suspend || [self.?podLabels] == [oldSelf.?podLabels]'}
                - {<<: *immutable, fieldPath: .podAnnotations, rule: 'oldSelf.suspend || [self.?podAnnotations] == [oldSelf.?podAnnotations]'}
                - {<<: *immutable, fieldPath: .podSecurityContext, rule: 'oldSelf.suspend || [self.?podSecurityContext] == [oldSelf.?podSecurityContext]'}
                - {<<: *immutable, fieldPath: .securityContext, rule: 'oldSelf.suspend || [self.?securityContext] == [oldSelf.?securityContext]'}
                - {<<: *immutable, fieldPath: .sparkConf, rule: 'oldSelf.suspend || [self.?sparkConf] == [oldSelf.?sparkConf]'}
                - {<<: *immutable, fieldPath: .driver, rule: 'oldSelf.suspend || [self.?driver] == [oldSelf.?driver]'}
                - {<<: *immutable, fieldPath: .nodeData, rule: 'oldSelf.suspend || [self.?nodeData] == [oldSelf.?nodeData]'}
                - {<<: *immutable, fieldPath: .executor.memory, rule: 'oldSelf.suspend || [self.executor.?memory] == [oldSelf.executor.?memory]'}
                - {<<: *immutable, fieldPath: .executor.disk, rule: 'oldSelf.suspend || [self.executor.?disk] == [oldSelf.executor.?disk]'}
                - {<<: *immutable, fieldPath: .executor.diskLimit, rule: 'oldSelf.suspend || [self.executor.?diskLimit] == [oldSelf.executor.?diskLimit]'}
                - {<<: *immutable, fieldPath: .executor.template, rule: 'oldSelf.suspend || [self.executor.?template] == [oldSelf.executor.?template]'}
                # CEL sees fields without a type only through dyn().
                - <<: *immutable
                  fieldPath: .executor.cores
                  rule: oldSelf.suspend || [dyn(self.executor).cores] == [dyn(oldSelf.executor).cores]
                - <<: *immutable
                  fieldPath: .executor.coreRequest
                  rule: oldSelf.suspend || [dyn(self.executor).?coreRequest] == [dyn(oldSelf.executor).?coreRequest]
                - <<: *immutable
                  fieldPath: .executor.coreLimit
                  rule: oldSelf.suspend || [dyn(self.executor).?coreLimit] == [dyn(oldSelf.executor).?coreLimit]
                - <<: *immutable
                  fieldPath: .dynamicAllocation.enabled
                  rule: oldSelf.suspend || self.dynamicAllocation.enabled == oldSelf.dynamicAllocation.enabled
            status:
              description: The observed state of the app. Only the operator writes it.
              type: object
              properties:
                state: {description: "Queued, Starting, Running, Retrying, Suspended, Complete or Failed.", type: string}
                progress: {description: "Succeeded tasks out of all tasks submitted so far.", type: string}
                observedGeneration: {description: The generation of the spec that this status reflects., <<: *count}
                startTime: {description: When the app became active., type: string, format: date-time}
                completionTime: {description: When the app finished., type: string, format: date-time}
                failures: {description: The number of failed attempts., <<: *count}
                driverPod: {description: The driver pod of the latest attempt., type: string}
                history:
                  description: Set if the operator has a history location.
                  type: object
                  properties:
                    url: {description: The directory of this app's driver logs and event logs., type: string}
                    error: {description: Why the latest attempt's history is missing or incomplete., type: string}
                logTail:
                  description: The last lines of the driver's log, for the latest attempt that has failed.
                  type: object
                  properties:
                    attempt: *count
                    text: {type: string}
                queue:
                  description: Set while the app waits for capacity that other apps hold or wait for.
                  type: object
                  properties:
                    position: {description: "Among the apps that wait for the same capacity, starting at 1.", <<: *count}
                    waitingFor: {description: "ResourceQuota, NodeCapacity or AppsAhead.", type: string}
                conditions:
                  description: DriverReady, ExecutorsReady, Suspended, Complete, Failed, and Finished for either outcome.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: *count
                      lastTransitionTime: {type: string, format: date-time}
                executors:
                  description: The numbers of desired executors, of executor pods, and of executors that have registered with the driver.
                  type: object
                  properties:
                    desired: *count
                    pods: *count
                    ready: *count
                    byZone: &counts {type: object, additionalProperties: *count}
                    selector: {type: string}
                jobs:
                  description: Jobs that have finished in the latest attempt.
                  type: object
                  properties: {succeeded: *count, failed: *count}
                tasks:
                  description: Task counts of the latest attempt, and its succeeded tasks by locality level.
                  type: object
                  properties: {total: *count, succeeded: *count, failed: *count, byLocality: *counts}
                bytes:
                  description: Bytes that tasks have read from executors, by topology distance.
                  type: object
                  properties: {withinNode: *count, withinZone: *count, acrossZones: *count}
                usage:
                  description: The resources that the pods of all attempts have requested and used. An absent figure is unknown.
                  type: object
                  properties:
                    updatedAt: {description: The time up to which the requested core-seconds count., type: string, format: date-time}
                    driver: &roleUsage
                      description: The usage of the driver pods.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        requestedCoreSeconds: {description: The CPU request times the seconds for which the pods held it., type: number}
                        usedCoreSeconds: {description: The CPU time of the pods' main containers., type: number}
                        peakMemoryBytes: {description: "The most memory of any one pod, without the page cache.", <<: *count}
                        peakScratchBytes: {description: The most scratch space of any one pod., <<: *count}
                        outOfMemoryLimitBytes: {description: The highest memory limit at which a process was killed., <<: *count}
                        isLowerBound: {description: A driver ended before it sent its last measurements., type: boolean}
                    executor: {<<: *roleUsage, description: The usage of the executor pods.}
                    allocation:
                      description: The requests of the latest attempt, with which `sparkish status` compares the usage.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    workload:
                      description: What the tasks of the latest attempt demanded, from which `sparkish status` suggests resources.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                running:
                  description: The running jobs' call sites and the longest-running tasks, as last reported by the driver.
                  type: object
                  properties:
                    staleSince:
                      description: The time of the last report, if the driver has stopped sending them.
                      type: string
                      format: date-time
                    jobCount: *count
                    jobs: {type: array, items: {type: string}}
                    taskCount: *count
                    tasks:
                      type: array
                      items:
                        type: object
                        properties:
                          stage: *count
                          callSite: {type: string}
                          partition: *count
                          attempt: *count
                          executor: {type: string}
                          node: {type: string}
                          startTime: {type: string, format: date-time}
                attempt:
                  description: The operator's record of the latest attempt.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties: {number: *count, image: {type: string}}
