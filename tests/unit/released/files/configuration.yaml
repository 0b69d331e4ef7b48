version: 1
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
    Slower-Than: 10ms
    exit_probe: overdue
    attributes: [fd=arg0]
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
  spool_directory: spool
  spool_size: 64M
metrics: {address: "127.0.0.1:9464"}
kubernetes:
  annotations:
    enabled: true
    namespaces: [orders, "team-*"]
    triggers_per_pod: 2
    triggers_per_node: 10
    min_slower_than: 2ms
    allow_attributes: true
