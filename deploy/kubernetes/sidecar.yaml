# tooltap in the tool server's own pod, with no store: run state is in the process, and the trace is on the pod's volume.
# Set the two images. docs/deploy.md makes the Secret and the ConfigMap.
#
# For more than one replica, take --state and --trace from gateway.yaml.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tools
spec:
  replicas: 1
  serviceName: tools-admin
  selector:
    matchLabels: { app.kubernetes.io/name: tools }
  template:
    metadata:
      labels: { app.kubernetes.io/name: tools }
    spec:
      automountServiceAccountToken: false
      # A Service named tooltap would otherwise set TOOLTAP_ variables.
      enableServiceLinks: false
      # Longer than preStop and --drain together.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Or each start would open the files of the trace to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      # Declared this way, the server starts before tooltap and ends after it, so a drain can finish its calls.
      # Have it listen on 127.0.0.1:3000, where only tooltap reaches it.
      initContainers:
        - name: server
          image: your-tool-server:1.0.0
          restartPolicy: Always
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      containers:
        - name: tooltap
          image: tooltap:0.1.0
          args:
            - serve
            - --policy=/etc/tooltap/policy/policy.toml
            - --upstream=http://127.0.0.1:3000/mcp
            - --listen=0.0.0.0:7410
            - --allow-host=tools
            - --admin-listen=0.0.0.0:7412
            - --trace=/var/lib/tooltap/traces
            - --trace-rotate=256MiB
            - --trace-keep=30d
            # Together well under the memory limit, so that tooltap refuses before the kernel kills it.
            - --max-buffered=256MiB
            - --max-stored=256MiB
            - --drain=25s
            - --log-format=json
          env:
            - name: TOOLTAP_ADMIN_TOKEN
              valueFrom: { secretKeyRef: { name: tooltap, key: TOOLTAP_ADMIN_TOKEN } }
            - name: TOOLTAP_TRACE_KEY
              valueFrom: { secretKeyRef: { name: tooltap, key: TOOLTAP_TRACE_KEY } }
          ports:
            - { name: mcp, containerPort: 7410 }
            - { name: admin, containerPort: 7412 }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # tooltap stops accepting at SIGTERM, so the Service must have dropped this pod by then.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: policy, mountPath: /etc/tooltap/policy, readOnly: true }
            - { name: data, mountPath: /var/lib/tooltap }
      volumes:
        - { name: policy, configMap: { name: tooltap-policy } }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: tools
spec:
  selector: { app.kubernetes.io/name: tools }
  ports:
    - { name: mcp, port: 7410, targetPort: mcp }
---
# A name for each pod, for Prometheus and for the admin routes.
apiVersion: v1
kind: Service
metadata:
  name: tools-admin
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: tools }
  ports:
    - { name: admin, port: 7412, targetPort: admin }
