commands:
  demo:
    values: [--output, -o]
    value: [--otlp-endpoint, --otlp-protocol, --queue-size, --spool-directory, --spool-size]
    flag: [--quiet]
  probe:
    flag: [--json, --self-test]
    value: [--sysfs]
  symbols:
    value: [--pid]
  run:
    values: [--trigger, --until, --attribute, --events, --extra-events, --output, -o]
    value: [--slower-than, --still-running-after, --exit-probe, --traces-per-minute, --overhead,
      --callgraph-mode, --timer-resolution, --snapshot-size, --max-spans, --count, --duration,
      --metrics-address, --working-directory, --otlp-endpoint, --otlp-protocol, --queue-size,
      --spool-directory, --spool-size]
    flag: [--sampling, --full-execution, --include-kernel, --debug-perf, --quiet]
  attach:
    values: [--pid, -p, --trigger, --until, --attribute, --events, --extra-events, --output,
      -o]
    value: [--slower-than, --still-running-after, --exit-probe, --traces-per-minute, --overhead,
      --callgraph-mode, --timer-resolution, --snapshot-size, --max-spans, --count, --duration,
      --metrics-address, --working-directory, --otlp-endpoint, --otlp-protocol, --queue-size,
      --spool-directory, --spool-size]
    flag: [--sampling, --full-execution, --include-kernel, --debug-perf, --quiet]
  agent:
    value: [--config, --log-level]
  check:
    value: [--config, --measure]
  decode:
    value: [--symfs, --slower-than, --max-spans, --count, --otlp-endpoint, --otlp-protocol,
      --queue-size, --spool-directory, --spool-size]
    values: [--trigger, --output, -o]
    flag: [--include-kernel, --quiet]
metrics: # the kind, then the labels
  tailsnap_calls_total: [counter, trigger]
  tailsnap_slow_calls_total: [counter, trigger]
  tailsnap_call_duration_seconds: [histogram, trigger]
  tailsnap_captures_total: [counter, trigger, outcome]
  tailsnap_events_total: [counter, trigger, event]
  tailsnap_capture_coverage_ratio: [gauge, trigger]
  tailsnap_trigger_processes: [gauge, trigger]
  tailsnap_trigger_overhead_ratio: [gauge, trigger]
  tailsnap_trigger_backoffs_total: [counter, trigger, action]
  tailsnap_attach_errors_total: [counter, trigger, reason]
  tailsnap_lost_records_total: [counter, reason]
  tailsnap_decode_errors_total: [counter, reason]
  tailsnap_collection_mode: [gauge, mode, callgraph]
  tailsnap_hardware_supported: [gauge, feature]
  tailsnap_pt_fallback: [gauge]
  tailsnap_ring_bytes: [gauge]
  tailsnap_config_valid: [gauge]
  tailsnap_kubernetes_connected: [gauge]
  tailsnap_export_errors_total: [counter, output, reason]
  tailsnap_export_rejected_spans_total: [counter]
  tailsnap_export_queue_bytes: [gauge]
  tailsnap_last_export_timestamp_seconds: [gauge]
magic_trace: # beside one dash for two
  -trace-include-kernel: --include-kernel
  -callgraph-mode Dwarf: --callgraph-mode dwarf
  -callgraph-mode Frame_pointers: --callgraph-mode fp
  -callgraph-mode '(Last_branch_record)': --callgraph-mode lbr
  -callgraph-mode '(Last_branch_record (stitched true))': --callgraph-mode lbr
  -callgraph-mode '(Last_branch_record (stitched false))': --callgraph-mode lbr-no-stitch
choices:
  --exit-probe: [auto, sites, overdue]
  --callgraph-mode: [lbr, lbr-no-stitch, dwarf, fp]
  --timer-resolution: [auto, low, normal, high, "4000", "cyc=1,psb_period=2"]
  --otlp-protocol: [grpc, http/protobuf]
routes: [/metrics, /healthz, /readyz]
outcomes: [returned, unwound, exited, still_running, snapshot]
span_names: ["[blocked]", "[runnable]", "[untraced]", "[decode error]", "[other]"]
span_attributes: [code.file.path, code.function.name, code.line.number, code.stacktrace,
  tailsnap.callgraph, tailsnap.calls, tailsnap.coverage, tailsnap.decode_error,
  tailsnap.duration_ns, tailsnap.end_estimated, tailsnap.estimated, tailsnap.event.page-faults,
  tailsnap.folded, tailsnap.invalid_traceparent, tailsnap.mode, tailsnap.outcome, tailsnap.samples,
  tailsnap.threshold_ns, tailsnap.time.blocked_ns, tailsnap.time.on_cpu_ns,
  tailsnap.time.runnable_ns, tailsnap.time.unknown_ns, tailsnap.trigger,
  tailsnap.unreadable_attributes, tailsnap.wait.ran_instead, tailsnap.wait.syscall,
  tailsnap.wait.waker, thread.id, thread.name]
resource_attributes: [container.id, deployment.environment.name, host.name, k8s.container.name,
  k8s.cronjob.name, k8s.daemonset.name, k8s.deployment.name, k8s.job.name, k8s.namespace.name,
  k8s.node.name, k8s.pod.name, k8s.pod.uid, k8s.replicaset.name, k8s.statefulset.name,
  process.executable.name, process.executable.path, process.pid, service.instance.id, service.name,
  service.namespace, service.version]
