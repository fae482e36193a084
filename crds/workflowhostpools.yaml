# Generated from src/operator by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workflowhostpools.hostpool.dev
spec:
  group: hostpool.dev
  names:
    categories:
    - hostpool
    kind: WorkflowHostPool
    plural: workflowhostpools
    shortNames:
    - whp
    singular: workflowhostpool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.readyPods
      name: Pods
      type: integer
    - jsonPath: .status.unservedRuns
      name: Unserved
      type: integer
    - jsonPath: .status.currentRevision
      name: Revision
      type: string
    - jsonPath: .status.eventSink.status
      name: Sink
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A fleet of workers that run durable workflows from one PostgreSQL database.
        properties:
          spec:
            description: What the pool should run, and how it is deployed and sized.
            properties:
              autoscaling:
                description: Sizes the pool by its due and running jobs, in place of `replicas`.
                nullable: true
                properties:
                  maxReplicas:
                    description: The most pods.
                    format: uint32
                    maximum: 10000.0
                    minimum: 1.0
                    type: integer
                  minReplicas:
                    default: 1
                    description: The fewest pods. With 0, an idle pool has none, and wakes when there is work.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  scaleDownDelay:
                    default: 5m
                    description: How long fewer pods must have been enough before any is removed.
                    maxLength: 32
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                required:
                - maxReplicas
                type: object
                x-kubernetes-validations:
                - message: 'lower `minReplicas` or raise `maxReplicas`: the minimum is above the maximum'
                  rule: self.minReplicas <= self.maxReplicas
              commonMetadata:
                default: {}
                description: Labels and annotations for the objects that the operator makes. For pods, use `template`.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: They cannot replace the operator's own.
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: They cannot replace the operator's own.
                    type: object
                type: object
              database:
                description: The PostgreSQL database that holds the runs.
                properties:
                  caSecretKeyRef:
                    description: The PEM certificate of a private CA. With it, the server's certificate and name are verified.
                    nullable: true
                    properties:
                      key:
                        description: The key in that Secret.
                        minLength: 1
                        type: string
                      name:
                        description: The name of a Secret in the pool's namespace.
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  directSecretKeyRef:
                    description: A URL that bypasses a transaction pooler, on which workers listen for new work.
                    nullable: true
                    properties:
                      key:
                        description: The key in that Secret.
                        minLength: 1
                        type: string
                      name:
                        description: The name of a Secret in the pool's namespace.
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  operatorSecretKeyRef:
                    description: A URL of the same database for the operator, if it cannot use the workers' one.
                    nullable: true
                    properties:
                      key:
                        description: The key in that Secret.
                        minLength: 1
                        type: string
                      name:
                        description: The name of a Secret in the pool's namespace.
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  passwordSecretKeyRef:
                    description: The password, in place of any in the URLs. Workers read it from a file for each connection, so a new one restarts nothing.
                    nullable: true
                    properties:
                      key:
                        description: The key in that Secret.
                        minLength: 1
                        type: string
                      name:
                        description: The name of a Secret in the pool's namespace.
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  schema:
                    description: The schema that holds the tables. By default, `hostpool`.
                    nullable: true
                    pattern: ^[a-z0-9_]{1,50}$
                    type: string
                  secretKeyRef:
                    description: The database's URL. A host without a dot is taken as a Service in the pool's namespace.
                    properties:
                      key:
                        description: The key in that Secret.
                        minLength: 1
                        type: string
                      name:
                        description: The name of a Secret in the pool's namespace.
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - key
                    - name
                    type: object
                required:
                - secretKeyRef
                type: object
              disruptionBudget:
                default:
                  maxUnavailable: 1
                description: How many of a revision's pods a node drain may take at a time.
                properties:
                  maxUnavailable:
                    default: 1
                    description: A number of pods, or a percentage that is rounded up. Pods that are not ready count. With `100%`, no drain waits.
                    maxLength: 4
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a number of pods, such as 1, or a percentage, such as 25%
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^(100|[1-9]?[0-9])%$'')'
                type: object
              eventSink:
                description: Where the events of runs are delivered. Without it, none are stored.
                nullable: true
                properties:
                  signingSecretKeyRef:
                    description: The key that signs each webhook request, as Standard Webhooks describe.
                    nullable: true
                    properties:
                      key:
                        description: The key in that Secret.
                        minLength: 1
                        type: string
                      name:
                        description: The name of a Secret in the pool's namespace.
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  url:
                    description: '`http(s)://` for a webhook, `nats://` for NATS JetStream, or `log:`.'
                    maxLength: 2048
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: 'start the URL with http://, https://, nats:// or log:'
                      rule: self.matches('^(https?://|nats://|tls://|log:)')
                  urlSecretKeyRef:
                    description: The same from a Secret, for a URL that carries credentials.
                    nullable: true
                    properties:
                      key:
                        description: The key in that Secret.
                        minLength: 1
                        type: string
                      name:
                        description: The name of a Secret in the pool's namespace.
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - key
                    - name
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set either `url` or `urlSecretKeyRef`
                  rule: has(self.url) != has(self.urlSecretKeyRef)
              host:
                description: The options of each worker. A duration is written like `250ms`, `10s`, `5m` or `7d`.
                nullable: true
                properties:
                  concurrency:
                    description: 'How many stages a worker executes at once. Default: 16.'
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  eventRetryBudget:
                    description: 'How long after its first failure an event is retried, before it becomes a dead letter. Default: 24h.'
                    maxLength: 32
                    nullable: true
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                  flushOutboxOnStop:
                    description: 'Whether a stopping worker delivers its last events. Default: true.'
                    nullable: true
                    type: boolean
                  jobAbsoluteTimeout:
                    description: 'The longest that one execution of a stage may last before its run fails; 0 turns that off. Default: 1h.'
                    maxLength: 32
                    nullable: true
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                  jobHeartbeatInterval:
                    description: 'How often a worker renews its leases. Default: 60s.'
                    maxLength: 32
                    nullable: true
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                  jobPollInterval:
                    description: 'How often a worker looks for work when no notification comes. Default: 1s.'
                    maxLength: 32
                    nullable: true
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                  maxAttempts:
                    description: 'Attempts at a stage whose retry policy does not say. Default: 3.'
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  maxClaimsPerTick:
                    description: 'How many held-back runs one statement admits. A full page is followed by the next at once. Default: 10.'
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  maxOutboxFlushPerTick:
                    description: 'The most events in one batch to the sink. A full batch is followed by the next at once. Default: 100.'
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  maxSuspendedChecksPerTick:
                    description: 'How many due timers one statement wakes. A full page is followed by the next at once. Default: 10.'
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  orchestrationInterval:
                    description: 'How often a worker reaps leases, checks for stuck runs and applies retention. Default: 10s.'
                    maxLength: 32
                    nullable: true
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                  payloadMemory:
                    description: 'The MiB of large inputs that a worker holds at once, and again of large outputs. Stages take turns within it. Default: 32.'
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  postJobYield:
                    description: 'The longest that a worker leaves a run''s next stage to its peers; 0 turns that off. Default: the job poll interval.'
                    maxLength: 32
                    nullable: true
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                  retention:
                    description: Deletes finished runs with all that belongs to them. Off by default.
                    nullable: true
                    properties:
                      limit:
                        description: 'How many runs one statement deletes. A full page is followed by the next at once. Default: 100.'
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      olderThan:
                        description: Delete runs that finished longer ago than this. By default nothing is deleted.
                        maxLength: 32
                        pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                        type: string
                      statuses:
                        description: 'The statuses to delete. Default: COMPLETED, FAILED and CANCELLED.'
                        items:
                          description: Where a run stands. It stays `Running` while a stage waits.
                          enum:
                          - PENDING
                          - RUNNING
                          - COMPLETED
                          - FAILED
                          - CANCELLED
                          type: string
                        type: array
                    required:
                    - olderThan
                    type: object
                  shutdownTimeout:
                    description: 'How long a stopping worker waits for its stages, and then again for its last events. Default: 10s.'
                    maxLength: 32
                    nullable: true
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                  staleLeaseThreshold:
                    description: 'How long a lease lasts without a heartbeat. Default: 5m.'
                    maxLength: 32
                    nullable: true
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                  stuckRunThreshold:
                    description: 'How long a run may have no job, lease, timer or awaited signal. Default: 3 stale-lease thresholds, at least 5m.'
                    maxLength: 32
                    nullable: true
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                  suspendFallback:
                    description: 'How often a wait is polled when it does not say. Default: 60s.'
                    maxLength: 32
                    nullable: true
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                  versionDefer:
                    description: 'How long a job is put off by a worker that serves `all` and cannot run its version. Default: 30s.'
                    maxLength: 32
                    nullable: true
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: make `jobHeartbeatInterval` (60s by default) shorter than `staleLeaseThreshold`, or every lease would run out
                  rule: '[has(self.jobHeartbeatInterval) ? self.jobHeartbeatInterval : ''60s'', has(self.staleLeaseThreshold) ? self.staleLeaseThreshold : ''5m''].map(span, span.contains(''d'') ? duration(''24h'') : duration(span)).isSorted()'
              image:
                description: The worker's image. Its entrypoint is `hostpool` or a worker of your own, and gets the argument `worker`.
                minLength: 1
                type: string
              oldRevisions:
                default:
                  historyLimit: 10
                  keepFor: 7d
                  scaleDownDelay: 30s
                description: What becomes of a revision that has been replaced.
                properties:
                  historyLimit:
                    default: 10
                    description: How many templates are kept whose versions another revision serves too.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  keepFor:
                    default: 7d
                    description: How long its template is kept after its last run, for a redrive or a quick rollback.
                    maxLength: 32
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                  scaleDownDelay:
                    default: 30s
                    description: How long an old revision keeps pods that its runs no longer need.
                    maxLength: 32
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                type: object
              paused:
                default: false
                description: Starts no rollout, and holds one that is under way. Scaling, waking, healing and rollbacks go on.
                type: boolean
              replicas:
                default: 1
                description: How many pods the current revision has. Ignored while `autoscaling` is set.
                format: uint32
                maximum: 10000.0
                minimum: 0.0
                type: integer
              rollout:
                default:
                  maxFailurePercent: 20
                  maxSurge: 25%
                  maxUnavailable: 0
                  minSampleSize: 20
                  progressDeadline: 10m
                  watch: 5m
                description: How a new revision takes over.
                properties:
                  drainTimeout:
                    description: How long a pod that a deploy or a scale-in removes may go on with its running stages. By default, `host.jobAbsoluteTimeout`.
                    maxLength: 32
                    nullable: true
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                  gate:
                    description: A run that must complete on the candidate's own pods before they take real work.
                    nullable: true
                    properties:
                      input:
                        description: The run's input. By default, `{}`.
                        x-kubernetes-preserve-unknown-fields: true
                      timeout:
                        default: 5m
                        description: How long the run may take.
                        maxLength: 32
                        pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                        type: string
                      workflow:
                        description: The workflow to run. The candidate must serve it.
                        minLength: 1
                        type: string
                    required:
                    - workflow
                    type: object
                  maxFailurePercent:
                    default: 20
                    description: A revision is rolled back if a stage fails on it more often than on the revision before, by more than this many percentage points, or hangs. 100 turns that off.
                    format: uint32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  maxSurge:
                    default: 25%
                    description: 'How many pods may be added while others are replaced: a number, or a percentage that is rounded up.'
                    maxLength: 4
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a number of pods, such as 1, or a percentage, such as 25%
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^(100|[1-9]?[0-9])%$'')'
                  maxUnavailable:
                    default: 0
                    description: 'How many pods may be missing while they are replaced: a number, or a percentage that is rounded down.'
                    maxLength: 4
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a number of pods, such as 1, or a percentage, such as 25%
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^(100|[1-9]?[0-9])%$'')'
                  minSampleSize:
                    default: 20
                    description: How many executions of a stage must have ended on a revision before `maxFailurePercent` applies.
                    format: uint32
                    minimum: 1.0
                    type: integer
                  progressDeadline:
                    default: 10m
                    description: How long a candidate may wait for its next pod to get ready. The clock stops while the database is unreachable.
                    maxLength: 32
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                  steps:
                    description: 'The shares that a candidate gets before it takes over: of new runs where the version changed, else of pods.'
                    items:
                      properties:
                        pause:
                          description: How long the step lasts once its pods are ready. Without it, the step waits for `hostpool pool promote`.
                          maxLength: 32
                          nullable: true
                          pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                          type: string
                        percent:
                          description: The candidate's share.
                          format: uint32
                          maximum: 100.0
                          minimum: 1.0
                          type: integer
                      required:
                      - percent
                      type: object
                    maxItems: 20
                    type: array
                    x-kubernetes-validations:
                    - message: order the steps by rising `percent`
                      rule: self.map(step, step.percent).isSorted()
                  watch:
                    default: 5m
                    description: How long a revision is still judged, and may be rolled back, after it has become current.
                    maxLength: 32
                    pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: 'raise `maxSurge` or `maxUnavailable`: with both at 0, no pod could be replaced'
                  rule: '!(string(self.maxSurge) in [''0'', ''0%''] && string(self.maxUnavailable) in [''0'', ''0%''])'
              serves:
                description: The workflow versions that the pods take work for. By default, all that the worker has.
                nullable: true
                properties:
                  all:
                    description: Take work for any version of the worker's workflows whose structure fits.
                    nullable: true
                    type: boolean
                  definitions:
                    description: Take work for exactly these versions. A worker that lacks one of them does not start.
                    items:
                      description: One version of one workflow, written `workflow@version`.
                      properties:
                        version:
                          description: The version's label or hash.
                          type: string
                        workflow:
                          description: The workflow's id.
                          type: string
                      required:
                      - version
                      - workflow
                      type: object
                    minItems: 1
                    nullable: true
                    type: array
                type: object
                x-kubernetes-validations:
                - message: 'set either `all: true` or `definitions`, or leave `serves` out'
                  rule: (has(self.all) && self.all) != has(self.definitions)
              template:
                description: A pod template to merge with the operator's. Its container named `worker` is the worker.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              wakeAhead:
                default: 30s
                description: How long before its next timer a revision without pods gets one. Make it the time that a pod takes to start.
                maxLength: 32
                pattern: ^(0|([0-9]+(ms|s|m|h|d))+)$
                type: string
              workflows:
                description: Workflow files to mount in the pods. Leave it out if the image brings its own workflows.
                nullable: true
                properties:
                  configMapRef:
                    description: A ConfigMap of workflow files and the scripts that they run. Editing it makes a new revision.
                    properties:
                      name:
                        description: The name of a ConfigMap in the pool's namespace.
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - configMapRef
                type: object
            required:
            - database
            - image
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw of the pool.
            nullable: true
            properties:
              conditions:
                default: []
                description: Ready, Reconciling, Stalled, DatabaseReachable, VersionsServed and EventSinkHealthy.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, in a sentence.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that it describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word that the runbook explains.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      enum:
                      - Ready
                      - Reconciling
                      - Stalled
                      - DatabaseReachable
                      - VersionsServed
                      - EventSinkHealthy
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
              currentRevision:
                description: The revision that gets new runs.
                nullable: true
                type: string
              eventSink:
                description: The health of event delivery, if there is a sink.
                nullable: true
                properties:
                  deadLettered:
                    description: Events that were given up on, and wait to be replayed or discarded.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  degradedPods:
                    description: Pods whose last delivery failed.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  healthyPods:
                    description: Pods whose last delivery succeeded.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  oldestUndeliveredAt:
                    description: When the oldest overdue event happened.
                    format: date-time
                    nullable: true
                    type: string
                  status:
                    description: Degraded if any pod's is, or if events await a retry or are dead letters.
                    enum:
                    - Degraded
                    - Unknown
                    - Healthy
                    type: string
                  unknownPods:
                    description: Pods that have not reported for 30 s.
                    format: uint32
                    minimum: 0.0
                    type: integer
                required:
                - deadLettered
                - degradedPods
                - healthyPods
                - status
                - unknownPods
                type: object
              hosts:
                default: []
                description: The worker pods, unhealthy ones first, at most 50.
                items:
                  properties:
                    eventSink:
                      description: How its deliveries fare, if its revision has a sink.
                      nullable: true
                      properties:
                        consecutiveFailures:
                          description: Deliveries that failed in a row.
                          format: uint64
                          minimum: 0.0
                          type: integer
                        deadLettered:
                          description: Events that this worker gave up on.
                          format: uint64
                          minimum: 0.0
                          type: integer
                        lastError:
                          description: Why the last delivery failed.
                          nullable: true
                          type: string
                        since:
                          description: When that status began.
                          format: date-time
                          nullable: true
                          type: string
                        status:
                          description: Healthy, Degraded, or Unknown if the pod has not reported for 30 s.
                          enum:
                          - Degraded
                          - Unknown
                          - Healthy
                          type: string
                      required:
                      - consecutiveFailures
                      - deadLettered
                      - status
                      type: object
                    pod:
                      description: The pod's name.
                      type: string
                    revision:
                      description: Its revision.
                      type: string
                  required:
                  - pod
                  - revision
                  type: object
                type: array
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes, or -1 if no operator has seen the pool.
                format: int64
                type: integer
              operatorLease:
                description: The Lease of the operator that wrote this, as `namespace/name`. While nobody holds it, the status is stale.
                nullable: true
                type: string
              readyPods:
                default: 0
                description: The ready pods of all revisions.
                format: uint32
                minimum: 0.0
                type: integer
              readyReplicas:
                default: 0
                description: How many of those are ready.
                format: uint32
                minimum: 0.0
                type: integer
              replicas:
                default: 0
                description: The pods of the current revision, or before there is one, of the candidate.
                format: uint32
                minimum: 0.0
                type: integer
              revisions:
                default: []
                description: Every revision whose template is kept, newest first.
                items:
                  properties:
                    finishingReplicas:
                      default: 0
                      description: Further pods, which take no more work and go once their stages have ended.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    heldBy:
                      description: The versions that only this old revision is left to run, and that have open runs or get new ones.
                      items:
                        description: One version of one workflow, written `workflow@version`.
                        properties:
                          openRuns:
                            description: How many of its runs are open. The number may be 30 s old.
                            format: uint64
                            minimum: 0.0
                            type: integer
                          version:
                            description: The version's label or hash.
                            type: string
                          workflow:
                            description: The workflow's id.
                            type: string
                        required:
                        - openRuns
                        - version
                        - workflow
                        type: object
                      type: array
                    image:
                      description: Its image.
                      type: string
                    name:
                      description: The revision's name, which its pods have as the label `hostpool.dev/revision`.
                      type: string
                    phase:
                      description: Candidate, Current, Draining, Parked, Drained or Failed.
                      enum:
                      - Candidate
                      - Current
                      - Draining
                      - Parked
                      - Drained
                      - Failed
                      type: string
                    readyReplicas:
                      description: How many of its pods are ready.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    reason:
                      description: Why it has the pods that it has.
                      type: string
                    replicas:
                      description: How many pods it should have.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    serves:
                      description: The workflow versions that its workers registered.
                      items:
                        description: One version of one workflow, written `workflow@version`.
                        properties:
                          version:
                            description: The version's label or hash.
                            type: string
                          workflow:
                            description: The workflow's id.
                            type: string
                        required:
                        - version
                        - workflow
                        type: object
                      type: array
                  required:
                  - image
                  - name
                  - phase
                  - readyReplicas
                  - reason
                  - replicas
                  type: object
                type: array
              rollout:
                description: The step that a candidate is at.
                nullable: true
                properties:
                  percent:
                    description: The candidate's share at this step.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  step:
                    description: The step's number, from 1.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  steps:
                    description: How many steps there are.
                    format: uint32
                    minimum: 0.0
                    type: integer
                required:
                - percent
                - step
                - steps
                type: object
              selector:
                description: Selects the pods that `replicas` counts, for a HorizontalPodAutoscaler.
                nullable: true
                type: string
              unserved:
                default: []
                description: Open runs of this pool's workflows that nothing can execute.
                items:
                  description: One version of one workflow, written `workflow@version`.
                  properties:
                    openRuns:
                      description: How many of its runs are open. The number may be 30 s old.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    version:
                      description: The version's label or hash.
                      type: string
                    workflow:
                      description: The workflow's id.
                      type: string
                  required:
                  - openRuns
                  - version
                  - workflow
                  type: object
                type: array
              unservedRuns:
                default: 0
                description: How many those are in all.
                format: uint64
                minimum: 0.0
                type: integer
              wantedRevision:
                description: The revision that the spec describes.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: WorkflowHostPool
        type: object
        x-kubernetes-validations:
        - message: 'use a name of at most 52 characters, without dots: the names of the pods are made from it'
          rule: size(self.metadata.name) <= 52 && !self.metadata.name.contains('.')
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
