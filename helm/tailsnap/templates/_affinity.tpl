{{/*
The values' affinity, less the nodes that run no DaemonSet. The pods tolerate every taint, so they
would stay Pending there, and a rollout would never end. Terms are alternatives: each needs the rule.
*/}}
{{- define "tailsnap.affinity" -}}
{{- $real := list
  (dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate"))
  (dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet")) }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $affinity := deepCopy (default dict .Values.affinity) }}
{{- $node := default dict $affinity.nodeAffinity }}
{{- $terms := get (default dict (get $node $required)) "nodeSelectorTerms" }}
{{- range $terms | default list }}
{{- if or .matchExpressions .matchFields }}{{/* an empty term matches no node */}}
{{- $_ := set . "matchExpressions" (concat (default list .matchExpressions) $real) }}
{{- end }}
{{- end }}
{{- $terms = default (list (dict "matchExpressions" $real)) $terms }}
{{- $_ := set $node $required (dict "nodeSelectorTerms" $terms) }}
{{- set $affinity "nodeAffinity" $node | toYaml }}
{{- end }}
