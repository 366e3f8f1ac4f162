{{/* The flags of fairlead-gce's controller. Takes .Values.gce. */}}
{{- define "fairlead.gceArgs" -}}
- {{ print "--gce-project=" (required "gce.project is required" .project) | quote }}
- {{ print "--gce-region=" (required "gce.region is required" .region) | quote }}
- {{ print "--gce-subnet=" (required "gce.subnet is required" .subnet) | quote }}
{{- with .networkProject }}
- {{ print "--gce-network-project=" . | quote }}
{{- end }}
{{- if .firewalls }}
- {{ print "--gce-node-tags=" (required "gce.nodeTags is required, unless gce.firewalls is false" (join "," .nodeTags)) | quote }}
{{- end }}
- --gce-firewalls={{ .firewalls }}
- --enable-l4ilb-dual-stack={{ .dualStack }}
{{- end }}
