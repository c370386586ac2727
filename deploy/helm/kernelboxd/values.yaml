# No secret belongs here: each is named, and read from a Secret in the release's namespace.

# Required. The daemon's image, as NAME:TAG or NAME@DIGEST.
image: ""
imagePullSecrets: []

# More than one needs Redis, and a checkpoint store that they all reach.
replicas: 1

# Required. The operator's key.
apiKey:
  secret: ""
  key: api-key

# A redis:// or rediss:// URL. Without one, sessions are kept on the data volume.
redis:
  secret: ""
  key: redis-url

# With neither url nor claim, checkpoints are kept on the data volume.
checkpoints:
  url: "" # s3://BUCKET/PREFIX?region=..., or "off"
  secret: "" # holds AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
  claim: "" # a ReadWriteMany PersistentVolumeClaim, in place of url

# Made only if sessions or checkpoints have no other place.
dataVolume:
  size: 20Gi
  storageClass: ""

tls:
  secret: "" # of type kubernetes.io/tls
  # Its entry with a private authority, such as ca.crt. Replicas need it to trust each other during a renewal.
  caKey: ""

sandboxes:
  # Required. The default profile's image, from `kernelboxd image build`.
  image: ""
  imagePullSecrets: [] # in the sandboxes' namespace
  namespace: "" # by default RELEASE-sandboxes
  createNamespace: true # if false, label it pod-security.kubernetes.io/enforce=restricted yourself
  # "unenforced" serves even where the cluster lets sandboxes reach the network.
  networkPolicy: enforced
  quota: {} # a ResourceQuota's hard limits, such as {pods: 200, requests.memory: 40Gi}

# Any other setting of the daemon, such as {memory: 2g, isolation: gvisor, allow-host: [pypi]}.
settings:
  log-format: json

# Further profiles, such as {reports: {image: "registry.example.com/reports:1", pool: 1}}.
profiles: {}

# Tenants, such as {acme: {secret: acme-keys, max-sessions: 20}}. The Secret's entry "keys" has a key on each line.
tenants: {}

# How long running calls get to finish when a replica stops.
drainSeconds: 30

service:
  type: ClusterIP
  port: 8080
  annotations: {}

serviceAccount:
  annotations: {}

# Set it where pods' first addresses are IPv6.
ipv6: false

# These apply to the daemon's pods.
resources:
  requests: { cpu: 100m, memory: 256Mi }
  limits: { memory: 2Gi }
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
