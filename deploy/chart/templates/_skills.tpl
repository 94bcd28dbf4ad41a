{{/* The flag that names the root. */}}
{{- define "skilldesk.skillsFlag" -}}
{{- $source := ternary "/skills/current" "/skills" (eq .source "git") -}}
{{- printf "--%s=%s" .layout (printf "%s/%s" $source .path | clean) | quote -}}
{{- end }}

{{- define "skilldesk.skillsVolumes" -}}
- name: skills
{{- if eq .source "configMap" }}
  configMap:
    name: {{ required "set skills.configMap.name" .configMap.name | quote }}
    {{- with .configMap.items }}
    items:
      {{- toYaml . | nindent 6 }}
    {{- end }}
{{- else if eq .source "volume" }}
  persistentVolumeClaim:
    claimName: {{ required "set skills.volume.claim" .volume.claim | quote }}
    readOnly: true
{{- else }}
  emptyDir: {}
- name: git-tmp
  emptyDir: {}
{{- with .git.passwordSecret }}
{{ include "skilldesk.secretVolume" (list "git-password" . (dict "password" "password")) }}
{{- end }}
{{- with .git.sshSecret }}
{{ include "skilldesk.secretVolume" (list "git-ssh" . (dict "key" "ssh-privatekey" "known_hosts" "known_hosts")) }}
{{- end }}
{{- end }}
{{- end }}

{{/*
The server does not wait for the first clone, and git-sync never gives up. So a pod that starts while the git host
is down serves what the store has.
*/}}
{{- define "skilldesk.gitSync" -}}
{{- $git := .Values.skills.git -}}
- name: git-sync
  image: {{ quote $git.image }}
  args:
    - {{ printf "--repo=%s" (required "set skills.git.repository" $git.repository) | quote }}
    - {{ printf "--ref=%s" $git.ref | quote }}
    - --period={{ $git.period }}
    - --root=/skills
    - --link=current
    - --max-failures=-1
    {{- /* A scan may still be reading the commit before. */}}
    - --stale-worktree-timeout=1m
    {{- if $git.passwordSecret }}
    - --password-file=/etc/git-password/password
    {{- end }}
    {{- if $git.sshSecret }}
    - --ssh-key-file=/etc/git-ssh/key
    - --ssh-known-hosts-file=/etc/git-ssh/known_hosts
    {{- end }}
    {{- range $git.extraArgs }}
    - {{ quote . }}
    {{- end }}
  env:
    - name: HOME
      value: /tmp
    {{- with $git.passwordSecret }}
    - name: GITSYNC_USERNAME
      valueFrom:
        secretKeyRef:
          name: {{ quote . }}
          key: username
    {{- end }}
  securityContext:
    {{- include "skilldesk.confined" . | nindent 4 }}
    {{- if (.Values.podSecurityContext).runAsUser }}
    {{- /* ssh wants a user that /etc/passwd has, and this is the image's. */}}
    runAsUser: 65533
    {{- end }}
  resources:
    {{- toYaml $git.resources | nindent 4 }}
  volumeMounts:
    - name: skills
      mountPath: /skills
    - name: git-tmp
      mountPath: /tmp
    {{- if $git.passwordSecret }}
    - name: git-password
      mountPath: /etc/git-password
      readOnly: true
    {{- end }}
    {{- if $git.sshSecret }}
    - name: git-ssh
      mountPath: /etc/git-ssh
      readOnly: true
    {{- end }}
{{- end }}
