apiVersion: berth.dev/v1alpha1
kind: Headroom
metadata:
  name: web
spec:
  scalableRef: {apiGroup: apps, kind: Deployment, name: web}
  replicas: 2
  percentage: 25
  limits: {cpu: "16"}
  window: {days: [Mon, Tue, Wed, Thu, Fri], start: "08:00", end: "20:00", timeZone: Europe/Berlin}
