# Runs the agent on every node of a Kubernetes cluster. docs/guide/fleet.md says how to use it.
# It has been validated against Kubernetes's schemas, but has not been run on a cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: cardprof
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: cardprof-agent
  namespace: cardprof
data:
  # Whoever may use the host's daemon then sees every process of the node, and may run programs on it.
  agent.yaml: |
    listen: 0.0.0.0:50051
    allow_attach: true
    allow_all: true
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cardprof-agent
  namespace: cardprof
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cardprof-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cardprof-agent
    spec:
      hostPID: true
      hostNetwork: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: agent
          image: localhost/cardprof-agent # Give the image that you built from the Containerfile.
          imagePullPolicy: IfNotPresent
          args: [--config, /etc/cardprof/settings/agent.yaml]
          securityContext:
            privileged: true
          ports:
            - containerPort: 50051
          readinessProbe:
            tcpSocket:
              port: 50051
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
          volumeMounts:
            - {name: settings, mountPath: /etc/cardprof/settings, readOnly: true}
            - {name: credentials, mountPath: /etc/cardprof/credentials, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: spool, mountPath: /var/lib/cardprof-agent}
      volumes:
        - name: settings
          configMap:
            name: cardprof-agent
        # Each node has credentials of its own, so they are no Secret, which all would share.
        - name: credentials
          hostPath: {path: /etc/cardprof/agent-credentials, type: Directory}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # It outlasts the pod, so that the next one delivers what is left.
        - name: spool
          hostPath: {path: /var/lib/cardprof-agent, type: DirectoryOrCreate}
