# Replicas in front of a tool server, with run state in your Valkey and the trace in your PostgreSQL, both over TLS.
# Set the image and the three URLs. docs/deploy.md makes the Secret and the two ConfigMaps.
#
# A StatefulSet, so that records which wait in a pod's spool are still there for its successor.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tooltap
spec:
  replicas: 2
  serviceName: tooltap-admin
  selector:
    matchLabels: { app.kubernetes.io/name: tooltap }
  template:
    metadata:
      labels: { app.kubernetes.io/name: tooltap }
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
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: tooltap }
      containers:
        - name: tooltap
          image: tooltap:0.1.0
          args:
            - serve
            - --policy=/etc/tooltap/policy/policy.toml
            - --upstream=http://tools:3000/mcp
            - --listen=0.0.0.0:7410
            - --allow-host=tooltap
            - --admin-listen=0.0.0.0:7412
            - --state=rediss://valkey:6379
            - --state-ca=/etc/tooltap/roots/valkey.pem
            - --trace=postgres://tooltap@postgres:5432/tooltap?sslmode=verify-full&sslrootcert=/etc/tooltap/roots/postgres.pem
            - --spool=/var/lib/tooltap/spool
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
            - name: TOOLTAP_STATE_PASSWORD
              valueFrom: { secretKeyRef: { name: tooltap, key: TOOLTAP_STATE_PASSWORD } }
            - name: PGPASSWORD
              valueFrom: { secretKeyRef: { name: tooltap, key: PGPASSWORD } }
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
            - { name: roots, mountPath: /etc/tooltap/roots, readOnly: true }
            - { name: data, mountPath: /var/lib/tooltap }
      volumes:
        - { name: policy, configMap: { name: tooltap-policy } }
        - { name: roots, configMap: { name: tooltap-roots } }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 5Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: tooltap
spec:
  selector: { app.kubernetes.io/name: tooltap }
  ports:
    - { name: mcp, port: 7410, targetPort: mcp }
---
# A name for each pod, for Prometheus and for the admin routes.
apiVersion: v1
kind: Service
metadata:
  name: tooltap-admin
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: tooltap }
  ports:
    - { name: admin, port: 7412, targetPort: admin }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tooltap
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: tooltap }
