# From zero to 32 V100s, the paper's hardware, on Google Cloud, and back. Replace YOUR-PROJECT and YOUR-BUCKET, then
# run `ray up cluster/gcp-v100.yaml` in the repository's root. See docs/cloud.md.
cluster_name: fourdiff-v100
auth_mode: token
max_workers: 12
upscaling_speed: 99 # all four GPU nodes at once: training cannot start with fewer
idle_timeout_minutes: 10

provider:
  type: gcp
  project_id: YOUR-PROJECT
  region: us-central1
  availability_zone: us-central1-a
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head: # it holds the driver, and takes no tasks
    resources: {CPU: 0}
    node_config:
      machineType: n2-standard-8
      disks: &disk
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 300
            diskType: zones/us-central1-a/diskTypes/pd-ssd # in the zone above; the default is a hard disk
            # Plain Ubuntu: Google's deep learning image has NVIDIA's open driver, which cannot run a V100.
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64
  cpu: # for ingest and for decoding training data; without it, Ray would start GPU nodes for CPU work
    min_workers: 0
    max_workers: 8
    resources: {CPU: 32}
    node_config:
      machineType: n2-standard-32
      disks: *disk
      scheduling: {preemptible: true}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 64, GPU: 8}
    node_config:
      machineType: n1-standard-64
      disks: *disk
      guestAccelerators: [{acceleratorType: nvidia-tesla-v100, acceleratorCount: 8}]
      scheduling: {onHostMaintenance: TERMINATE}
    # Without these, a node whose driver fails would join the cluster all the same, and claim GPUs that it cannot use.
    # Each list takes the place of the one at the end of this file.
    initialization_commands: # on the host
      - bash /tmp/ray_tmp_mount/*/home/ray/fourdiff-source/cluster/prepare-ubuntu.sh --gpu
    docker:
      worker_run_options: [--gpus all]
    worker_setup_commands: # in the container
      - nvidia-smi
      - bash ~/fourdiff-source/cluster/install.sh --v100

docker:
  image: rayproject/ray:2.61.0-py314-cu126
  container_name: fourdiff
  run_options:
    - --ulimit nofile=65536:65536
    - --env FOURDIFF_HOME=s3://YOUR-BUCKET/fourdiff
    - --env FOURDIFF_CONFIG=/home/ray/fourdiff-source/cluster/paper.yaml
    - --env RAY_USAGE_STATS_ENABLED=0
    - --env RAY_JOB_STOP_WAIT_TIME_S=600 # lets `ray job stop` save a checkpoint

file_mounts:
  /home/ray/fourdiff-source: .
  /home/ray/.aws: ~/.aws-fourdiff # a folder with a `credentials` file for the bucket alone
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

# Every list is given, because Ray's defaults install a nightly build and open the dashboard to the network.
initialization_commands: # on the host, where Ray keeps the file mounts in this folder
  - bash /tmp/ray_tmp_mount/*/home/ray/fourdiff-source/cluster/prepare-ubuntu.sh
setup_commands: []
head_setup_commands:
  - bash ~/fourdiff-source/cluster/install.sh --v100
  - pip install -c ~/fourdiff-source/constraints.txt google-api-python-client==2.204.1
worker_setup_commands:
  - bash ~/fourdiff-source/cluster/install.sh --v100
head_start_ray_commands:
  - ray stop
  - >-
    cd ~/fourdiff-source && ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
