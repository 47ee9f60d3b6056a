# The paper's run on Kubernetes, with KubeRay. Replace YOUR-IMAGE and YOUR-BUCKET. See docs/cloud.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fourdiff-train
spec:
  entrypoint: python jobs/train.py
  backoffLimit: 3 # a new cluster continues from the last checkpoint
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: ray-head
              image: YOUR-IMAGE
              env: &env
                - {name: FOURDIFF_HOME, value: "s3://YOUR-BUCKET/fourdiff"}
                - {name: FOURDIFF_MAX_GPUS, value: "32"} # what the groups below can grow to
              envFrom: &keys
                - secretRef: {name: fourdiff, optional: true} # AWS keys and WANDB_API_KEY
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: YOUR-IMAGE
                env: *env
                envFrom: *keys
                resources:
                  limits: {cpu: "32", memory: 128Gi, nvidia.com/gpu: 4}
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: YOUR-IMAGE
                env: *env
                envFrom: *keys
                resources:
                  limits: {cpu: "30", memory: 64Gi}
