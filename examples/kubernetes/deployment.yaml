apiVersion: apps/v1
kind: Deployment
metadata:
  name: payments
  namespace: payments
spec:
  # No replicas: KEDA sets them, and each apply would undo that.
  selector:
    matchLabels:
      app: payments
  template:
    metadata:
      labels:
        app: payments
    spec:
      # Above drain_timeout, so that the drain ends before SIGKILL.
      terminationGracePeriodSeconds: 35
      containers:
        - name: worker
          # Your service, which calls worker.Load("/etc/drover/drover.yaml")
          # and ends Run's context on SIGTERM.
          image: registry.example.com/payments:1.0.0
          env:
            - name: AMQP_URL
              valueFrom:
                secretKeyRef: {name: payments, key: amqp-url}
            - name: REDIS_URL
              valueFrom:
                secretKeyRef: {name: payments, key: redis-url}
          ports:
            - name: ops
              containerPort: 9090
          livenessProbe:
            httpGet: {path: /healthz, port: ops}
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          volumeMounts:
            # The whole directory: a subPath mount never sees an edit.
            - name: config
              mountPath: /etc/drover
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: payments
