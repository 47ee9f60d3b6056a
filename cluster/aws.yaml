# From zero to 32 L40S GPUs on AWS spot instances, and back. Create the two instance profiles as docs/cloud.md
# shows, replace YOUR-BUCKET, then run `ray up cluster/aws.yaml` in the repository's root.
cluster_name: fourdiff
auth_mode: token
max_workers: 16
upscaling_speed: 99 # all eight GPU nodes at once: training cannot start with fewer
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a # gradients that cross zones are billed
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head: # on demand, since it holds the driver; it takes no tasks
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      # EC2 looks this up at each launch. It has Docker and NVIDIA's driver; Ray's default image is from Ubuntu 18.04.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: fourdiff-head} # Ray's default role lacks iam:PassRole, for the workers' profile
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300, VolumeType: gp3}}
  cpu: # for ingest and for decoding training data; without it, Ray would start GPU nodes for CPU work
    min_workers: 0
    max_workers: 8
    resources: {CPU: 32}
    node_config:
      InstanceType: m6i.8xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      IamInstanceProfile: &profile {Name: fourdiff-worker}
      InstanceMarketOptions: &spot {MarketType: spot}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6e.12xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      IamInstanceProfile: *profile
      InstanceMarketOptions: *spot # remove this line for on-demand GPUs
    # Without these, a node whose driver fails would join the cluster all the same, and claim GPUs that it cannot use.
    # Each list takes the place of the one at the end of this file.
    initialization_commands: # on the host
      - timeout 300 bash -c 'until nvidia-smi; do sleep 5; done'
    docker:
      worker_run_options: [--gpus all]
    worker_setup_commands: # in the container
      - nvidia-smi
      - bash ~/fourdiff-source/cluster/install.sh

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
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

# Every list is given, because Ray's defaults install a nightly build and open the dashboard to the network.
initialization_commands: []
setup_commands: []
head_setup_commands:
  - bash ~/fourdiff-source/cluster/install.sh
worker_setup_commands:
  - bash ~/fourdiff-source/cluster/install.sh
head_start_ray_commands:
  - ray stop
  - >-
    cd ~/fourdiff-source && ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
