apiVersion: apps/v1
kind: Deployment
metadata:
  name: feedlabel-worker
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: feedlabel }
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: feedlabel }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      # A Service named feedlabel-x would set FEEDLABEL_X_PORT, and an unknown setting is an error.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: feedlabel
          envFrom:
            - configMapRef: { name: feedlabel }
            - secretRef: { name: feedlabel, optional: true }
          env:
            # torch would start a thread for each core of the node.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: { resource: requests.cpu }
          ports:
            - { name: metrics, containerPort: 9464 }
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { memory: 3Gi }
          startupProbe:
            httpGet: { path: /live, port: metrics }
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /ready, port: metrics }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /live, port: metrics }
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
