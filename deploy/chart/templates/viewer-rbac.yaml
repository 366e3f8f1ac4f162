{{- /* What `fairlead status` and `explain` need. Nobody is bound to these roles. */}}
{{- $component := list . "viewer" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fairlead-viewer
  labels: {{- include "fairlead.labels" $component | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [fairlead.dev]
    resources: [addresspools, bgppeers, nodereports, poolrecords]
    verbs: [get, list, watch]
{{- if .Values.agent.enabled }}
---
# It has no rights. The agents answer those who may create its tokens.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fairlead-introspection
  namespace: {{ .Release.Namespace }}
  labels: {{- include "fairlead.labels" $component | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fairlead-introspection
  namespace: {{ .Release.Namespace }}
  labels: {{- include "fairlead.labels" $component | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/proxy]
    verbs: [get]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [fairlead-introspection]
    verbs: [create]
{{- end }}
