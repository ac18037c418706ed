# qtrace serve on every node. docs/clusters.md says how to load the image, and what fails without each privilege.
# It talks to no API server, and mounts nothing of the node.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: qtrace
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: qtrace
  template:
    metadata:
      labels:
        app.kubernetes.io/name: qtrace
    spec:
      # To see the processes of other pods, and to read the pods' names in the node's /var/log.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      # Nodes with accelerators are often tainted.
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: qtrace
          # make dist writes a copy of this file with its version here.
          image: localhost/qtrace:VERSION
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --labels=pod
            # The pod's own loopback, for kubectl port-forward or a collector beside it. There is no TLS and no
            # password, so opening it is your choice: --listen=:9747 lets Prometheus scrape the pod's address.
            - --listen=127.0.0.1:9747
          ports:
            - name: metrics
              containerPort: 9747
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
            limits:
              memory: 512Mi
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            appArmorProfile:
              type: Unconfined
            capabilities:
              drop:
                - ALL
              add:
                - BPF
                - PERFMON
                - SYS_PTRACE
                - SYS_ADMIN
                - DAC_READ_SEARCH
