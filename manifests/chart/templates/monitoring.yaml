{{- with .Values.monitoring.podMonitor }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: berth
  namespace: berth-system
  labels: {{ toJson .labels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: berth}
  podMetricsEndpoints:
    - port: health
      interval: {{ quote .interval }}
      honorLabels: true # A Headroom's namespace is not to be replaced by Berth's.
{{- end }}{{ end }}

{{- with .Values.monitoring.prometheusRule }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: berth
  namespace: berth-system
  labels: {{ toJson .labels }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}{{ end }}

{{- with .Values.monitoring.dashboard }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-dashboard
  namespace: {{ quote .namespace }}
  labels: {{ toJson .labels }}
data:
  berth.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}{{ end }}
