groups:
  - name: tailsnap
    rules:
      - alert: TailsnapAgentDown
        # The PodMonitor's job is NAMESPACE/NAME. Under any other job, an agent is known by what
        # it has served.
        expr: |
          up{job=~".*tailsnap[^/]*"} == 0
          or (up == 0 and on (job, instance) last_over_time(tailsnap_collection_mode[1d]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} does not answer.
          description: Slow calls on that node may go unseen. Check the pod's status and its last log.

      - alert: TailsnapNotAttached
        # Most nodes run no matching process, so only the total says anything. Triggers from
        # annotations are their pods' business. Alertmanager routes by namespace.
        expr: sum by (namespace, trigger) (tailsnap_trigger_processes{trigger!~"pod:.*"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Trigger {{ $labels.trigger }} is attached to no process on any node.
          description: Its slow calls go unseen. Run `tailsnap check` on a node that runs the program.

      - alert: TailsnapAttachFailing
        # A reason's series starts at its first error, which increase() alone would miss.
        expr: |
          increase(tailsnap_attach_errors_total{trigger!~"pod:.*"}[15m]) > 0
          or (
            tailsnap_attach_errors_total{trigger!~"pod:.*"} > 0
            unless tailsnap_attach_errors_total offset 15m
          )
        labels: {severity: info}
        annotations:
          summary: Trigger {{ $labels.trigger }} could not attach on {{ $labels.instance }} ({{ $labels.reason }}).
          description: The agent's log names the process and the next step.

      - alert: TailsnapFellBackFromIntelPT
        expr: tailsnap_pt_fallback == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has Intel PT, but the agent there is sampling."
          description: Its traces are estimates. `tailsnap probe` on that node says why.

      - alert: TailsnapCapturesDropped
        expr: increase(tailsnap_captures_total{outcome!~"exported|rate_limited|spooled"}[15m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Slow calls of {{ $labels.trigger }} on {{ $labels.instance }} ended as {{ $labels.outcome }}.
          description: Their traces are missing or hold only the root span. The agent's log has the cause.

      - alert: TailsnapExportFailing
        expr: sum without (reason) (increase(tailsnap_export_errors_total{output!="otlp_metrics"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} keeps failing to write to {{ $labels.output }}.
          description: Traces are dropped once the queue is full. Check the receiver and the agent's log.

      - alert: TailsnapOverBudget
        expr: |
          increase(tailsnap_trigger_backoffs_total[15m]) > 0
          or (tailsnap_trigger_backoffs_total > 0 unless tailsnap_trigger_backoffs_total offset 15m)
        labels: {severity: info}
        annotations:
          summary: Trigger {{ $labels.trigger }} went over its overhead budget on {{ $labels.instance }}.
          description: It backed off and may miss calls. Choose a function that is called less often.

      - alert: TailsnapConfigurationRefused
        expr: tailsnap_config_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} refused its new configuration.
          description: The old one is in force, but a restart will fail. The log names the line and key.

      - alert: TailsnapPodWatchDown
        expr: tailsnap_kubernetes_connected == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} cannot watch its node's pods.
          description: Tracing goes on, but new pods cannot match by namespace or labels.
