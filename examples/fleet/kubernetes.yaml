# Three replicas that follow a bucket. First make the two secrets:
#   kubectl create secret generic nightkv-tokens --from-file=tokens.toml
#   kubectl create secret generic nightkv-bucket --from-env-file=aws.env
apiVersion: apps/v1
kind: StatefulSet  # so that each replica has a name for `nightkv wait`, and keeps its cache
metadata:
  name: nightkv
spec:
  serviceName: nightkv-replicas
  replicas: 3
  podManagementPolicy: Parallel  # or each would wait for the downloads of the one before
  selector:
    matchLabels: {app: nightkv}
  template:
    metadata:
      labels: {app: nightkv}
    spec:
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: nightkv
          image: nightkv:0.1.0  # put your registry in front
          args: [s3://bucket/data, --cache, /cache, --tokens, /secrets/tokens.toml, --workers, "2"]
          envFrom:
            - secretRef: {name: nightkv-bucket}
          ports:
            - {name: http, containerPort: 8080}
            - {name: redis, containerPort: 6379}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 15
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}  # until the service has stopped sending connections
          resources:
            requests: {cpu: "2", memory: 2Gi}  # 100 MB a worker, and the tables' page cache
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: tokens, mountPath: /secrets, readOnly: true}
      volumes:
        - name: tokens
          secret: {secretName: nightkv-tokens}
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}  # three versions of each store
---
apiVersion: v1
kind: Service  # for applications
metadata:
  name: nightkv
spec:
  selector: {app: nightkv}
  ports:
    - {name: http, port: 8080}
    - {name: redis, port: 6379}
---
apiVersion: v1
kind: Service  # gives the names nightkv-0.nightkv-replicas, nightkv-1.nightkv-replicas and so on
metadata:
  name: nightkv-replicas
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: nightkv}
  ports:
    - {name: http, port: 8080}
