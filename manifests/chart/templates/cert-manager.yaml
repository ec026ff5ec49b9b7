{{- if .Values.certManager.enabled }}
{{- if not .Values.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: berth-self-signed, namespace: berth-system}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: berth-authority, namespace: berth-system}
spec:
  isCA: true
  commonName: berth
  secretName: berth-authority
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never} # So that what it has signed stays valid when it is renewed.
  issuerRef: {name: berth-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: berth, namespace: berth-system}
spec: {ca: {secretName: berth-authority}}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: berth, namespace: berth-system}
spec:
  secretName: berth-certificates
  dnsNames: [berth-webhook.berth-system.svc, berth-extender.berth-system.svc]
  usages: [digital signature, key encipherment, server auth]
  issuerRef: {{ .Values.certManager.issuerRef | default (dict "name" "berth") | toJson }}
{{- end }}
