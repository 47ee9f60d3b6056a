# Serves the promoted run, or the latest finished one. Replace YOUR-IMAGE and YOUR-BUCKET. See docs/cloud.md.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: fourdiff
spec:
  serveConfigV2: |
    applications:
      - name: fourdiff
        import_path: fourdiff_platform.serving.app:build
        deployments:
          - name: Translator
            ray_actor_options: {num_gpus: 1}
  rayClusterConfig:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: ray-head
              image: YOUR-IMAGE
              env: &env
                - {name: FOURDIFF_HOME, value: "s3://YOUR-BUCKET/fourdiff"}
                - {name: FOURDIFF_MAX_GPUS, value: "4"} # the worker group's maxReplicas
              envFrom: &keys
                - secretRef: {name: fourdiff} # FOURDIFF_SERVE_TOKEN, and AWS keys
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: YOUR-IMAGE
                env: *env
                envFrom: *keys
                resources:
                  limits: {cpu: "4", memory: 24Gi, nvidia.com/gpu: 1}
