{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fairlead
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "fairlead.labels" (list . "monitoring") | nindent 4 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fairlead
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [agent, controller]}
  podMetricsEndpoints:
    - port: http
      interval: {{ quote .Values.podMonitor.interval }}
      # A series about a Service keeps that Service's namespace, rather than getting Fairlead's.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
