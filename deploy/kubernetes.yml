# Needs an image built from Containerfile, and three objects:
#   ConfigMap callgate-bundle: callgate.toml with [store], callgate.lock and the rules
#   Secret callgate-env: CALLGATE_DATABASE, and whatever else the manifest names
#   Secret callgate-tls: tls.crt and tls.key
apiVersion: apps/v1
kind: Deployment
metadata:
  name: callgate
spec:
  replicas: 3
  selector:
    matchLabels: { app: callgate }
  template:
    metadata:
      labels: { app: callgate }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext: { runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: callgate
          image: callgate
          args:
            - serve
            - --listen=0.0.0.0:8787
            - --console=0.0.0.0:8788
            - --metrics=0.0.0.0:9464
            - --tls-cert=/etc/tls/tls.crt
            - --tls-key=/etc/tls/tls.key
          envFrom: [{ secretRef: { name: callgate-env } }]
          ports:
            - { name: agents, containerPort: 8787 }
            - { name: console, containerPort: 8788 }
            - { name: metrics, containerPort: 9464 }
          readinessProbe: { httpGet: { path: /readyz, port: metrics }, periodSeconds: 2 }
          livenessProbe: { httpGet: { path: /healthz, port: metrics }, initialDelaySeconds: 30, timeoutSeconds: 5 }
          # Lets the Service stop sending before the listener closes.
          lifecycle: { preStop: { sleep: { seconds: 5 } } }
          resources:
            requests: { cpu: 500m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: bundle, mountPath: /etc/callgate, readOnly: true }
            - { name: tls, mountPath: /etc/tls, readOnly: true }
            - { name: state, mountPath: /var/lib/callgate }
      volumes:
        - { name: bundle, configMap: { name: callgate-bundle } }
        - { name: tls, secret: { secretName: callgate-tls } }
        - { name: state, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: callgate
spec:
  selector: { app: callgate }
  ports: [{ name: agents, port: 443, targetPort: agents }]
---
# Keep this one out of the agents' reach.
apiVersion: v1
kind: Service
metadata:
  name: callgate-console
spec:
  selector: { app: callgate }
  ports: [{ name: console, port: 443, targetPort: console }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: callgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: callgate }
