{{/* The controller's flags for the hostport provider. */}}
{{- define "fairlead.hostportArgs" -}}
{{- $agent := .Values.agent -}}
{{- $reserved := list -}}
{{- range .Values.hostport.reservedPorts }}{{ $reserved = append $reserved (toString .) }}{{ end -}}
{{- range list $agent.livenessPort $agent.overlayPort }}{{ $reserved = append $reserved (print (int .) "/UDP") }}{{ end -}}
{{- range list $agent.httpPort $agent.introspectionPort .Values.controller.httpPort }}{{ $reserved = append $reserved (print (int .) "/TCP") }}{{ end -}}
- {{ include "fairlead.image" . | print "--hostport-image=" | quote }}
- --hostport-image-pull-policy={{ .Values.image.pullPolicy }}
{{- with .Values.image.pullSecrets }}
- {{ join "," . | print "--hostport-image-pull-secrets=" | quote }}
{{- end }}
- {{ .Values.hostport.priorityClassName | default "fairlead-hostport" | print "--hostport-priority-class=" | quote }}
- {{ join "," $reserved | print "--hostport-reserved-ports=" | quote }}
{{- end }}
