image:
  # No image is published. Build the Dockerfile, push it, and name it here.
  repository: localhost/tailsnap
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The agent's configuration file (docs/configuration.md). The chart adds `version`, `metrics` and
# the spool. Running agents pick up a change here without a restart.
config:
  triggers: []
  #  - name: slow-command
  #    match: {namespace: cache, executable: redis-server}
  #    slower_than: 10ms
  capture: {}
  limits: # for each trigger, on each node
    traces_per_minute: 30
    overhead: 2%
  export:
    otlp_endpoint: "" # such as http://jaeger.tracing:4318
  kubernetes:
    annotations:
      enabled: false # whether a pod may ask for triggers with tailsnap/triggers

# Names of existing Secrets in the release's namespace.
otlpSecrets:
  headers: "" # its key `headers` holds name=value,name=value
  ca: "" # its key `ca.crt` verifies the receiver
  clientCertificate: "" # its keys `tls.crt` and `tls.key` identify the agent

# Keeps unsent traces on the node's disk, where they outlive the pod.
spool:
  enabled: false
  hostPath: /var/lib/tailsnap # each release gets a directory under this one
  size: 256Mi

metrics:
  port: 9464 # /metrics, /healthz and /readyz

# These two need the Prometheus Operator. Its selectors decide which labels they need.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Every other capability is dropped. docs/deployment.md gives the reason for each.
capabilities:
  [SYS_ADMIN, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, IPC_LOCK, SETUID, SETGID, KILL, LEASE, SYS_NICE]
privileged: false # in place of the capabilities and the seccomp filter

logLevel: info
env: [] # such as the OTEL_* variables

# No CPU limit: a throttled agent reads its snapshots late, after the rings have moved on.
# Each of its two workers may take a third of the memory limit.
resources:
  requests:
    cpu: 50m
    memory: 256Mi
  limits:
    memory: 1Gi

nodeSelector:
  kubernetes.io/os: linux
  kubernetes.io/arch: amd64
tolerations:
  - operator: Exists
affinity: {} # the chart adds rules that keep off Fargate and virtual-kubelet nodes
priorityClassName: ""
podAnnotations: {}
podLabels: {}
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 10%
