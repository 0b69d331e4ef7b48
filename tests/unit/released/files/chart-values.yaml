image: {repository: localhost/other, tag: v7, pullPolicy: Never}
imagePullSecrets: [{name: pull-secret}]
otlpSecrets: {headers: header-secret, ca: ca-secret, clientCertificate: client-secret}
spool: {enabled: true, hostPath: /var/other, size: 77Mi}
metrics: {port: 9999}
podMonitor: {enabled: true, interval: 17s, labels: {a: monitor-label}}
prometheusRule: {enabled: true, labels: {a: rule-label}}
dashboard: {enabled: true, labels: {a: dashboard-label}}
capabilities: [SYS_ADMIN, SYS_NICE]
privileged: false
logLevel: debug
env: [{name: SOME_NAME, value: some-value}]
resources: {requests: {cpu: 71m, memory: 301Mi}, limits: {memory: 3Gi}}
nodeSelector: {a: node-label}
tolerations: [{key: some-taint, operator: Exists}]
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: some-topology}]
priorityClassName: some-priority
podAnnotations: {a: pod-annotation}
podLabels: {a: pod-label}
updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 33%}}
global: {}
enabled: true
config:
  triggers:
    - name: slow-query
      match:
        executable: [postgres, /usr/lib/postgresql/*/bin/postgres]
        namespace: orders
        labels: {app: db}
        container: main
        unit: postgresql
        cgroup: "*/batch"
      function: usdt:postgresql:query__start
      until: usdt:postgresql:query__done
      slower_than: 200ms
      still_running_after: 5s
      attribute: {db.query.text: cstr(arg0)}
      max_spans: 50
      limits: {traces_per_minute: 5, overhead: unlimited}
    - function: libc:fsync
      match: {executable: redis-server}
      slower_than: 10ms
      exit_probe: overdue
      attribute: [fd=arg0]
  limits: {traces_per_minute: 12, overhead: 1%}
  capture:
    sampling: true
    callgraph_mode: fp
    events: [cache-misses, branch-misses/period=100]
    timer_resolution: 4000
    snapshot_size: 8M
    include_kernel: true
    max_spans: 300
    debug_perf: true
    working_directory: debug
  export:
    otlp_endpoint: http://127.0.0.1:4317
    otlp_protocol: grpc
    output: [traces.jsonl, traces.perfetto]
    queue_size: 16M
  kubernetes:
    annotations:
      enabled: true
      namespaces: [orders, "team-*"]
      triggers_per_pod: 2
      triggers_per_node: 10
      min_slower_than: 2ms
      allow_attributes: true
