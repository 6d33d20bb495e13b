apiVersion: v1
kind: Service
metadata:
  name: payments
  namespace: payments
spec:
  # KEDA needs an answer from /scale during an outage too.
  publishNotReadyAddresses: true
  selector:
    app: payments
  ports:
    - name: ops
      port: 9090
      targetPort: ops
