# Edit this file down to the line that starts the generated part. `scripts/generate-crds` writes the rest.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: scheduledsparkishapps.sparkish.io
  annotations:
    # Deleting a CRD deletes every schedule, so `helm uninstall` keeps it.
    helm.sh/resource-policy: keep
spec:
  group: sparkish.io
  scope: Namespaced
  names:
    kind: ScheduledSparkishApp
    plural: scheduledsparkishapps
    singular: scheduledsparkishapp
    shortNames: [sska]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Schedule, type: string, jsonPath: .spec.schedule}
        - {name: Timezone, type: string, jsonPath: .spec.timeZone}
        - {name: State, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Active, type: integer, jsonPath: .status.activeCount}
        - {name: Last Schedule, type: date, jsonPath: .status.lastScheduleTime}
        - {name: Last Success, type: date, jsonPath: .status.lastSuccessfulTime}
        # kubectl prints a `date` in the future as <invalid>.
        - {name: Next, type: string, jsonPath: .status.nextScheduleTime}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          description: Creates a SparkishApp at each time of a cron schedule.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata:
              type: object
              properties:
                # The name is the value of a label of each run.
                name: {type: string, maxLength: 63}
            status:
              description: The observed state of the schedule. Only the operator writes it.
              type: object
              properties:
                observedGeneration: {description: The generation of the spec that this status reflects., type: integer, format: int64}
                active:
                  description: The runs that have not finished, or whose pods have not stopped.
                  type: array
                  items:
                    type: object
                    required: [name, uid]
                    properties: {name: {type: string}, uid: {type: string}}
                activeCount: {description: The length of `active`., type: integer, format: int64}
                lastScheduleTime: {description: The scheduled time of the latest run., <<: &time {type: string, format: date-time}}
                lastSuccessfulTime: {description: When a run last completed., <<: *time}
                lastFailedTime: {description: When a run last failed., <<: *time}
                nextScheduleTime: {description: The scheduled time of the next run. It is in the past while that run is delayed., <<: *time}
                observedSchedule:
                  description: The schedule and time zone in effect. Only times after `since` start a run.
                  type: object
                  required: [schedule, timeZone, since]
                  properties: {schedule: {type: string}, timeZone: {type: string}, since: *time}
                conditions:
                  description: Ready, which is false if the spec is invalid or a run was rejected.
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
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: *time
            spec:
              description: When to run, and the app to run.
              type: object
              required: [schedule, appTemplate]
              properties:
                schedule:
                  description: Five cron fields such as `0 2 * * *`, a macro such as `@daily`, or an interval such as `@every 90m`.
                  type: string
                  maxLength: 512
                  x-kubernetes-validations:
                    - rule: >-
                        self.matches('^ *([-0-9*?,/]+ +){3}[-0-9A-Za-z*?,/]+ +[-0-9A-Za-z*?,/]+ *$')
                        || self.matches('^ *@(yearly|annually|monthly|weekly|daily|midnight|hourly|every +([0-9.]+(h|m|s|ms))+) *$')
                      message: >-
                        must be five cron fields such as "0 2 * * *", a macro such as @daily, or an interval
                        such as "@every 90m"; set a time zone in timeZone
                timeZone:
                  description: The IANA time zone of the schedule, such as `Europe/Berlin`.
                  type: string
                  default: UTC
                  maxLength: 64
                  pattern: '^[A-Za-z][-+_/A-Za-z0-9]*$'
                  x-kubernetes-validations:
                    # The evaluation fails for an unknown zone.
                    - rule: self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0
                      message: must be an IANA time zone, such as Europe/Berlin
                concurrencyPolicy:
                  description: If an earlier run is active, Allow starts the next one too, Forbid delays it, and Replace deletes the earlier one.
                  type: string
                  default: Allow
                  enum: [Allow, Forbid, Replace]
                startingDeadlineSeconds:
                  description: A run that cannot be created within this many seconds of its scheduled time is skipped.
                  <<: &nonNegative {type: integer, format: int32, minimum: 0, maximum: 2147483647}
                suspend:
                  description: While true no run is created. Active runs continue.
                  type: boolean
                  default: false
                successfulRunsHistoryLimit: {description: The number of complete runs to keep., default: 3, <<: *nonNegative}
                failedRunsHistoryLimit: {description: The number of failed runs to keep., default: 1, <<: *nonNegative}
                appTemplate:
                  description: The SparkishApp of each run. A change applies to later runs.
                  type: object
                  required: [spec]
                  properties:
                    metadata:
                      description: The labels and annotations of each run.
                      type: object
                      properties:
                        labels:
                          type: object
                          maxProperties: 128
                          additionalProperties: {type: string, maxLength: 63, pattern: '^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$'}
                          x-kubernetes-validations:
                            - rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                              message: each key must be a label name, such as team or example.com/team
                        annotations: {type: object, additionalProperties: {type: string}}
                    # Generated from sparkishapps.yaml, without the rules that make fields immutable. Do not edit.
                    spec:
                      description: The program to run, its dependencies and its resources.
                      type: object
                      properties:
                        source: {description: The source code of the Python program. Set this or `mainApplicationFile`., type: string, minLength: 1, maxLength: 262144}
                        mainApplicationFile: {description: 'The program, as a path in the image or in a volume, or as a URL.', type: string, minLength: 1, maxLength: 4096}
                        arguments:
                          description: The program's arguments. They are passed to `sys.argv` unchanged.
                          type: array
                          maxItems: 4096
                          items: {type: string, pattern: '^[^\x00]*$'}
                        image: {description: The image of the driver and the executors. The default is the chart's `executorImage`., type: string, maxLength: 1024, pattern: ^\S*$}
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
                              items: {type: string, minLength: 1, maxLength: 4096}
                            files:
                              description: Paths or URLs of files that the driver and tasks locate with `SparkFiles.get`.
                              type: array
                              maxItems: 256
                              items: {type: string, minLength: 1, maxLength: 4096}
                            archives:
                              description: Paths or URLs of zip and tar archives that each pod extracts into its working directory. A `#name` suffix names the directory.
                              type: array
                              maxItems: 256
                              items: {type: string, minLength: 1, maxLength: 4096}
                            pip:
                              description: Requirements that each pod installs at start-up, such as `numpy==2.1.*`. For a private index, set `PIP_INDEX_URL` in `env`.
                              type: array
                              maxItems: 256
                              items:
                                type: string
                                minLength: 1
                                maxLength: 4096
                                x-kubernetes-validations:
                                - {rule: '!self.startsWith(''-'')', message: 'must be a requirement specifier; set pip''s options in spec.env, such as PIP_INDEX_URL'}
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
                                  secretKeyRef:
                                    type: object
                                    required: [name, key]
                                    properties:
                                      name: {type: string}
                                      key: {type: string}
                                      optional: {type: boolean}
                                  configMapKeyRef:
                                    type: object
                                    required: [name, key]
                                    properties:
                                      name: {type: string}
                                      key: {type: string}
                                      optional: {type: boolean}
                                  fieldRef:
                                    type: object
                                    required: [fieldPath]
                                    properties:
                                      fieldPath: {type: string}
                                      apiVersion: {type: string}
                                  resourceFieldRef:
                                    type: object
                                    required: [resource]
                                    properties:
                                      resource: {type: string}
                                      containerName: {type: string}
                                      divisor: {x-kubernetes-int-or-string: true}
                            x-kubernetes-validations:
                            - {rule: '!has(self.value) || !has(self.valueFrom)', message: 'set value or valueFrom, not both'}
                        envFrom:
                          description: Secrets and ConfigMaps whose keys become environment variables, as in a container.
                          type: array
                          maxItems: 64
                          items:
                            type: object
                            properties:
                              prefix: {type: string}
                              secretRef:
                                type: object
                                required: [name]
                                properties:
                                  name: {type: string}
                                  optional: {type: boolean}
                              configMapRef:
                                type: object
                                required: [name]
                                properties:
                                  name: {type: string}
                                  optional: {type: boolean}
                            x-kubernetes-validations:
                            - {rule: has(self.secretRef) != has(self.configMapRef), message: set exactly one of secretRef and configMapRef}
                        serviceAccount: {description: 'The service account of the app''s pods, for example for cloud workload identity. It needs no RBAC roles.', type: string, maxLength: 253, pattern: '^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$'}
                        imagePullSecrets:
                          description: Secrets for pulling the image, as in a pod.
                          type: array
                          maxItems: 64
                          items:
                            type: object
                            required: [name]
                            properties:
                              name: {type: string}
                        nodeSelector:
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
                              effect:
                                type: string
                                enum: ['', NoSchedule, PreferNoSchedule, NoExecute]
                              tolerationSeconds: {type: integer, format: int64}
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
                        priorityClassName: {description: 'The PriorityClass of the app''s pods, which also orders the apps that wait for capacity.', type: string, maxLength: 253, pattern: '^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$'}
                        podLabels:
                          description: Labels of the app's pods, in addition to those that they inherit from `metadata.labels`.
                          type: object
                          maxProperties: 128
                          additionalProperties: {type: string, maxLength: 63}
                        podAnnotations:
                          description: Annotations of the app's pods.
                          type: object
                          maxProperties: 128
                          additionalProperties: {type: string}
                        podSecurityContext: {description: 'The security context of the app''s pods, as in a pod, such as `fsGroup: 65532`.', type: object, x-kubernetes-preserve-unknown-fields: true}
                        securityContext: {description: 'The security context of the driver and executor containers, as in a container.', type: object, x-kubernetes-preserve-unknown-fields: true}
                        sparkConf:
                          description: '`spark.*` settings. Values are strings, so quote numbers and booleans.'
                          type: object
                          maxProperties: 512
                          additionalProperties: {type: string}
                        driver:
                          description: The pod that runs the program and its scheduler.
                          type: object
                          default: {}
                          properties:
                            cores:
                              x-kubernetes-preserve-unknown-fields: true
                              minimum: 0
                              exclusiveMinimum: true
                              maximum: 4096
                              pattern: ^([1-9][0-9]{0,6}m|[1-9][0-9]{0,3}(\.[0-9]{1,3})?|0?\.([1-9][0-9]{0,2}|0[1-9][0-9]?|00[1-9]))$
                              maxItems: 0
                              maxProperties: 0
                              not:
                                enum:
                                - true
                                - false
                                - []
                                - {}
                              description: The number of cores, such as `1`, `0.5` or `500m`. It is the CPU request, unless `coreRequest` is set.
                              default: 100m
                            coreRequest:
                              x-kubernetes-preserve-unknown-fields: true
                              minimum: 0
                              exclusiveMinimum: true
                              maximum: 4096
                              pattern: ^([1-9][0-9]{0,6}m|[1-9][0-9]{0,3}(\.[0-9]{1,3})?|0?\.([1-9][0-9]{0,2}|0[1-9][0-9]?|00[1-9]))$
                              maxItems: 0
                              maxProperties: 0
                              not:
                                enum:
                                - true
                                - false
                                - []
                                - {}
                              description: The CPU request, such as `500m`, where it differs from `cores`.
                            coreLimit:
                              x-kubernetes-preserve-unknown-fields: true
                              minimum: 0
                              exclusiveMinimum: true
                              maximum: 4096
                              pattern: ^([1-9][0-9]{0,6}m|[1-9][0-9]{0,3}(\.[0-9]{1,3})?|0?\.([1-9][0-9]{0,2}|0[1-9][0-9]?|00[1-9]))$
                              maxItems: 0
                              maxProperties: 0
                              not:
                                enum:
                                - true
                                - false
                                - []
                                - {}
                              description: The CPU limit. There is none unless this is set.
                            memory:
                              x-kubernetes-int-or-string: true
                              maxLength: 24
                              description: The memory request and limit, such as `512Mi` or `2Gi`.
                              default: 512Mi
                              x-kubernetes-validations:
                              - {rule: 'string(self).matches(''^[0-9]+([.][0-9]+)?([KMGT]i|[kMGT])?$'') && quantity(string(self)).compareTo(quantity(''1Mi'')) >= 0', message: 'must be a Kubernetes quantity of 1Mi or more, such as 512Mi or 2Gi (Spark''s 512m is written 512Mi, and its 2g is written 2Gi)'}
                            disk:
                              x-kubernetes-int-or-string: true
                              maxLength: 24
                              description: The ephemeral-storage request, such as `10Gi`. Shuffles, cached blocks, spills and pip packages use it.
                              x-kubernetes-validations:
                              - {rule: 'string(self).matches(''^[0-9]+([.][0-9]+)?([KMGT]i|[kMGT])?$'') && quantity(string(self)).compareTo(quantity(''1Mi'')) >= 0', message: 'must be a Kubernetes quantity of 1Mi or more, such as 512Mi or 2Gi (Spark''s 512m is written 512Mi, and its 2g is written 2Gi)'}
                            diskLimit:
                              x-kubernetes-int-or-string: true
                              maxLength: 24
                              description: The ephemeral-storage limit of the pod.
                              x-kubernetes-validations:
                              - {rule: 'string(self).matches(''^[0-9]+([.][0-9]+)?([KMGT]i|[kMGT])?$'') && quantity(string(self)).compareTo(quantity(''1Mi'')) >= 0', message: 'must be a Kubernetes quantity of 1Mi or more, such as 512Mi or 2Gi (Spark''s 512m is written 512Mi, and its 2g is written 2Gi)'}
                            template:
                              description: A pod template. The container named `driver` or `executor` is the main one, and any other is a sidecar.
                              type: object
                              properties:
                                metadata:
                                  type: object
                                  properties:
                                    labels:
                                      type: object
                                      additionalProperties: {type: string, maxLength: 63}
                                    annotations:
                                      type: object
                                      additionalProperties: {type: string}
                                spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
                          x-kubernetes-validations:
                          - {rule: '!has(self.disk) || !has(self.diskLimit) || quantity(string(self.diskLimit)).compareTo(quantity(string(self.disk))) >= 0', fieldPath: .diskLimit, message: must be at least disk}
                        executor:
                          description: The pods that run tasks.
                          type: object
                          default: {}
                          properties:
                            instances: {type: integer, format: int32, minimum: 0, maximum: 10000, description: The number of executors. `kubectl scale` sets this., default: 2}
                            cores:
                              x-kubernetes-preserve-unknown-fields: true
                              minimum: 0
                              exclusiveMinimum: true
                              maximum: 4096
                              pattern: ^([1-9][0-9]{0,6}m|[1-9][0-9]{0,3}(\.[0-9]{1,3})?|0?\.([1-9][0-9]{0,2}|0[1-9][0-9]?|00[1-9]))$
                              maxItems: 0
                              maxProperties: 0
                              not:
                                enum:
                                - true
                                - false
                                - []
                                - {}
                              description: The number of cores of each executor, such as `2`, `0.5` or `500m`. Rounded up, it is the number of task slots. It is also the CPU request, unless `coreRequest` is set.
                              default: 1
                            coreRequest:
                              x-kubernetes-preserve-unknown-fields: true
                              minimum: 0
                              exclusiveMinimum: true
                              maximum: 4096
                              pattern: ^([1-9][0-9]{0,6}m|[1-9][0-9]{0,3}(\.[0-9]{1,3})?|0?\.([1-9][0-9]{0,2}|0[1-9][0-9]?|00[1-9]))$
                              maxItems: 0
                              maxProperties: 0
                              not:
                                enum:
                                - true
                                - false
                                - []
                                - {}
                              description: The CPU request, such as `500m`, where it differs from `cores`.
                            coreLimit:
                              x-kubernetes-preserve-unknown-fields: true
                              minimum: 0
                              exclusiveMinimum: true
                              maximum: 4096
                              pattern: ^([1-9][0-9]{0,6}m|[1-9][0-9]{0,3}(\.[0-9]{1,3})?|0?\.([1-9][0-9]{0,2}|0[1-9][0-9]?|00[1-9]))$
                              maxItems: 0
                              maxProperties: 0
                              not:
                                enum:
                                - true
                                - false
                                - []
                                - {}
                              description: The CPU limit. There is none unless this is set.
                            memory:
                              x-kubernetes-int-or-string: true
                              maxLength: 24
                              description: The memory request and limit of each executor, such as `512Mi` or `2Gi`.
                              default: 1Gi
                              x-kubernetes-validations:
                              - {rule: 'string(self).matches(''^[0-9]+([.][0-9]+)?([KMGT]i|[kMGT])?$'') && quantity(string(self)).compareTo(quantity(''1Mi'')) >= 0', message: 'must be a Kubernetes quantity of 1Mi or more, such as 512Mi or 2Gi (Spark''s 512m is written 512Mi, and its 2g is written 2Gi)'}
                            disk:
                              x-kubernetes-int-or-string: true
                              maxLength: 24
                              description: The ephemeral-storage request, such as `10Gi`. Shuffles, cached blocks, spills and pip packages use it.
                              x-kubernetes-validations:
                              - {rule: 'string(self).matches(''^[0-9]+([.][0-9]+)?([KMGT]i|[kMGT])?$'') && quantity(string(self)).compareTo(quantity(''1Mi'')) >= 0', message: 'must be a Kubernetes quantity of 1Mi or more, such as 512Mi or 2Gi (Spark''s 512m is written 512Mi, and its 2g is written 2Gi)'}
                            diskLimit:
                              x-kubernetes-int-or-string: true
                              maxLength: 24
                              description: The ephemeral-storage limit of the pod.
                              x-kubernetes-validations:
                              - {rule: 'string(self).matches(''^[0-9]+([.][0-9]+)?([KMGT]i|[kMGT])?$'') && quantity(string(self)).compareTo(quantity(''1Mi'')) >= 0', message: 'must be a Kubernetes quantity of 1Mi or more, such as 512Mi or 2Gi (Spark''s 512m is written 512Mi, and its 2g is written 2Gi)'}
                            template:
                              description: A pod template. The container named `driver` or `executor` is the main one, and any other is a sidecar.
                              type: object
                              properties:
                                metadata:
                                  type: object
                                  properties:
                                    labels:
                                      type: object
                                      additionalProperties: {type: string, maxLength: 63}
                                    annotations:
                                      type: object
                                      additionalProperties: {type: string}
                                spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
                          x-kubernetes-validations:
                          - {rule: '!has(self.disk) || !has(self.diskLimit) || quantity(string(self.diskLimit)).compareTo(quantity(string(self.disk))) >= 0', fieldPath: .diskLimit, message: must be at least disk}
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
                              - {rule: 'self.matches(''^/+[^/]'') && !self.matches(''/[.][.](/|$)'')', message: 'must be an absolute path below /, without ''..'''}
                            nodeSelector:
                              description: Labels of the nodes that store the files. The default is every Linux node.
                              type: object
                              maxProperties: 128
                              additionalProperties: {type: string, maxLength: 63}
                        dynamicAllocation:
                          description: Scales the number of executors with the number of pending and running tasks.
                          type: object
                          default: {enabled: false, minExecutors: 0, maxExecutors: 10}
                          properties:
                            enabled: {description: Whether dynamic allocation is enabled., type: boolean, default: false}
                            minExecutors: {type: integer, format: int32, minimum: 0, maximum: 10000, description: The minimum number of executors., default: 0}
                            maxExecutors: {description: The maximum number of executors., default: 10, type: integer, format: int32, minimum: 1, maximum: 10000}
                          x-kubernetes-validations:
                          - {rule: self.minExecutors <= self.maxExecutors, fieldPath: .maxExecutors, message: must be at least minExecutors}
                        backoffLimit: {type: integer, format: int32, minimum: 0, maximum: 2147483647, description: The number of retries after the program fails or its driver is lost., default: 0}
                        startTimeoutSeconds: {type: integer, format: int32, minimum: 1, maximum: 2147483647, description: The app fails if its program has not started after this many seconds. Time spent queued behind other apps is not counted. An attempt also fails when a job has had no executor for this long., default: 600}
                        activeDeadlineSeconds: {type: integer, format: int32, minimum: 1, maximum: 2147483647, description: 'The app fails after it has been active for this many seconds, over all of its attempts.'}
                        ttlSecondsAfterFinished: {type: integer, format: int32, minimum: 0, maximum: 2147483647, description: The app is deleted this many seconds after it has finished.}
                        suspend: {description: 'While true the app has no running pods, and any field may be edited. Resuming runs the program from the beginning.', type: boolean, default: false}
                      x-kubernetes-validations:
                      - {rule: has(self.source) != has(self.mainApplicationFile), message: set exactly one of source and mainApplicationFile}
