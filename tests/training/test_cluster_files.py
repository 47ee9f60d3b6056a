"""The files in cluster/, through Ray's own code. Clouds, SSH and the programs on a node are stand-ins.

Tests that import Ray ask for the `cluster` fixture, because fourdiff must be the first to import it.
"""

import gzip
import json
import re
import subprocess
from fnmatch import fnmatchcase
from unittest.mock import Mock

import jsonschema
import pytest
import yaml
from botocore.stub import Stubber

from fourdiff_platform.runtime.capacity import Capacity, node_groups
from fourdiff_platform.training.preflight import resources_for
from helpers.models import resolve
from helpers.paths import ROOT
from helpers.servers import RayCluster

GPUS = {"aws-8gpu.yaml": 8, "aws.yaml": 32, "gcp-v100.yaml": 32}
ON_AWS = ["aws-8gpu.yaml", "aws.yaml"]
PINNED_RAY = re.search(r"^ray==(.*)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]
SOURCE = "/home/ray/fourdiff-source"

SCALE_UP_AND_DOWN = """
import time, ray
from fourdiff_platform.runtime.capacity import cluster_for
from fourdiff_platform.runs.settings import configure, layered
from fourdiff_platform.training.preflight import resources_for

def wait_for(gpus, cpus):
    while [ray.cluster_resources().get(name, 0) for name in ("GPU", "CPU")] != [gpus, cpus]:
        time.sleep(0.2)

config = configure(layered({}))
capacity = cluster_for()
from ray.autoscaler.v2.utils import is_autoscaler_v2
print(f"v2: {is_autoscaler_v2()}, limit: {capacity.total('GPU')}")
resources = resources_for(config, capacity)
wait_for(0, 0)
group = ray.util.placement_group([resources.bundle] * config.workers)
assert group.wait(120)
print("up:", ray.cluster_resources()["GPU"])
ray.util.remove_placement_group(group)
wait_for(0, 0)
print("data work:", ray.get(ray.remote(lambda: ray.cluster_resources().get("GPU", 0)).remote()))
wait_for(0, 0)
"""


def load(name):
    return yaml.safe_load((ROOT / "cluster" / name).read_text())


def bare_job(config):
    """The settings of `python jobs/train.py` on that cluster."""
    file = re.search(rf"FOURDIFF_CONFIG={SOURCE}/(\S+)", " ".join(config["docker"]["run_options"]))[1]
    return resolve({}, str(ROOT / file))


@pytest.mark.parametrize("name", GPUS)
def test_an_autoscaler_file_is_valid_closed_and_pinned(cluster, name):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(load(name))
    validate_config(config)
    kinds = config["available_node_types"].values()
    assert not any(kind.get("min_workers") for kind in kinds)
    assert config["max_workers"] >= sum(kind["max_workers"] for kind in kinds)
    text = yaml.safe_dump(config)
    assert config["auth_mode"] == "token" and f"ray:{PINNED_RAY}-" in config["docker"]["image"]
    assert not re.search(r"0\.0\.0\.0|latest(?!/ami-id)|nightly|SECRET|_TOKEN|_KEY", text)
    assert "FOURDIFF_HOME=s3://" in text


@pytest.mark.parametrize(("name", "gpus"), GPUS.items())
def test_a_bare_job_is_the_papers_run_on_every_gpu(name, gpus):
    job = bare_job(config := load(name))
    assert (job.preset, job.batch_size, job.data) == ("paper", 128, "egoexo4d")
    assert job.workers == Capacity(node_groups(config)).total("GPU") == gpus


def test_the_image_has_the_pinned_ray():
    assert f"ray:{PINNED_RAY}-" in (ROOT / "cluster/Dockerfile").read_text()


@pytest.mark.parametrize("kind", ["rayjob", "rayservice"])
def test_a_manifest_fits_kuberays_schema_with_no_unknown_key(samples, kind):
    def close(schema):
        if isinstance(schema, dict):
            for part in list(schema.values()):
                close(part)
            if schema.get("type") == "object" and "properties" in schema:
                schema.setdefault("additionalProperties", False)

    definition = yaml.load(
        gzip.decompress((samples / f"kuberay/ray.io_{kind}s.yaml.gz").read_bytes()), yaml.CSafeLoader
    )
    schema = next(v for v in definition["spec"]["versions"] if v["name"] == "v1")["schema"]["openAPIV3Schema"]
    close(schema)
    jsonschema.validate(manifest := load(f"{kind}.yaml"), schema)
    spec = manifest["spec"].get("rayClusterSpec") or manifest["spec"]["rayClusterConfig"]
    assert spec["authOptions"]["mode"] == "token" and spec["rayVersion"] == PINNED_RAY


@pytest.mark.parametrize(("name", "gpu_nodes"), [("aws-8gpu.yaml", 1), ("aws.yaml", 8), ("gcp-v100.yaml", 4)])
def test_autoscaler_v2_picks_gpu_nodes_for_training_and_for_nothing_else(cluster, name, gpu_nodes):
    from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
    from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
    from ray.autoscaler.v2.utils import ResourceRequestUtil
    from ray.core.generated.autoscaler_pb2 import GangResourceRequest

    config = AutoscalingConfig(load(name), skip_content_hash=True)

    def launches(bundles):
        request = SchedulingRequest(
            disable_launch_config_check=True,
            node_type_configs=config.get_node_type_configs(),
            max_num_nodes=config.get_max_num_nodes(),
            gang_resource_requests=[GangResourceRequest(requests=map(ResourceRequestUtil.make, bundles))],
        )
        return {launch.instance_type: launch.count for launch in ResourceDemandScheduler().schedule(request).to_launch}

    job = bare_job(load(name))
    bundle = resources_for(job, Capacity(node_groups(load(name)))).bundle
    assert launches([bundle] * job.workers) == {"gpu": gpu_nodes}
    assert launches([bundle] * (job.workers + 1)) == {}
    assert launches([{"CPU": 1}] * 64) == {"cpu": 2}


def test_autoscaler_v2_scales_from_zero_to_32_gpus_and_back(tmp_path):
    """With the file that needs the fewest nodes for it. `ray up` starts v2; a bare `ray start` would start v1."""
    config = load("gcp-v100.yaml")
    kinds = {
        "ray.head.default" if k == "head" else k: v | {"node_config": {}}
        for k, v in config["available_node_types"].items()
    }
    for kind in kinds.values():
        kind["resources"]["object_store_memory"] = 100_000_000
    config |= {
        "provider": {
            "type": "external",  # v2 reads a type's file of defaults, and Ray's wheel has none for `fake_multinode`
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": kinds,
        "idle_timeout_minutes": 0.05,
        "docker": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{key: [] for key in config if key.endswith("_commands")},
    }
    environment = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": "f" * 51 + "00000",  # the fake provider's name for its head
        "RAY_NODE_TYPE_NAME": "ray.head.default",
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "FOURDIFF_CONFIG": str(ROOT / "cluster/paper.yaml"),
    }
    flags = "--num-cpus=0", "--num-gpus=0", "--include-dashboard=false", f"--autoscaling-config={tmp_path}/fake.yaml"
    nodes = RayCluster(tmp_path, ROOT, *flags, **environment)
    config["provider"]["gcs_address"] = nodes.address
    (tmp_path / "fake.yaml").write_text(yaml.safe_dump(config))
    with nodes:
        output = nodes.run("scale", "python", "-c", SCALE_UP_AND_DOWN).finish()
    assert "v2: True, limit: 32" in output and "up: 32.0" in output and "data work: 0" in output


def allows(policy, action, resource, **context):
    """Whether a file in cluster/iam allows a request. Its conditions are all on strings."""
    for statement in json.loads((ROOT / f"cluster/iam/{policy}.json").read_text())["Statement"]:
        conditions = [pair for pairs in statement.get("Condition", {}).values() for pair in pairs.items()]
        if (
            statement["Effect"] == "Allow"
            and action in statement["Action"]
            and fnmatchcase(resource, statement["Resource"])
            and all(fnmatchcase(context.get(key, ""), pattern) for key, pattern in conditions)
        ):
            return True
    return False


@pytest.mark.parametrize("name", ON_AWS)
def test_ray_falls_back_on_neither_its_own_role_nor_its_own_image(cluster, name):
    from ray.autoscaler._private.aws import config as aws

    config = load(name)
    with Stubber(aws._resource("iam", config).meta.client):  # it has no answers, so any call fails
        aws._check_ami(aws._configure_iam_role(config))
    assert config == load(name)
    nodes = {kind: settings["node_config"] for kind, settings in config["available_node_types"].items()}
    profiles = {kind: node["IamInstanceProfile"]["Name"] for kind, node in nodes.items()}
    assert profiles == {"head": "fourdiff-head", "cpu": "fourdiff-worker", "gpu": "fourdiff-worker"}


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("name", ON_AWS)
def test_the_heads_policy_allows_what_ray_asks_of_aws_in_a_workers_life(cluster, monkeypatch, name, kind):
    from ray.autoscaler._private.aws import node_provider

    monkeypatch.setattr(node_provider, "TAG_BATCH_DELAY", 0)
    config = load(name)
    provider = node_provider.AWSNodeProvider(config["provider"], config["cluster_name"])
    node = config["available_node_types"][kind]["node_config"] | {"SubnetIds": ["subnet-1"]}
    instances = {"Instances": [{"InstanceId": "i-1", "State": {"Name": "pending"}, "Tags": []}]}
    client = provider.ec2_fail_fast.meta.client
    monkeypatch.setattr(provider, "ec2", provider.ec2_fail_fast)
    calls = {}

    def record(params, model, **_):
        calls[f"ec2:{model.name}"] = dict(params)

    client.meta.events.register("provide-client-params", record)
    with Stubber(client) as stub:  # botocore still checks each request against EC2's API
        stub.add_response("run_instances", instances)
        stub.add_response("describe_instances", {"Reservations": [instances]})
        stub.add_response("create_tags", {})
        stub.add_response("terminate_instances", {})
        provider.create_node(node, {}, 1)
        assert provider.non_terminated_nodes({}) == ["i-1"]
        provider.set_node_tags("i-1", {"ray-node-status": "up-to-date"})
        provider.terminate_nodes(["i-1"])
        stub.assert_no_pending_responses()
    client.meta.events.unregister("provide-client-params", record)

    launch, instance = calls["ec2:RunInstances"], "arn:aws:ec2:us-west-2:1:instance/i-1"
    tags = {f"aws:ResourceTag/{tag['Key']}": tag["Value"] for tag in launch["TagSpecifications"][0]["Tags"]}
    assert len(calls) == 4 and all(allows("autoscaler", action, instance, **tags) for action in calls)
    assert allows("autoscaler", "ec2:CreateTags", instance, **{"ec2:CreateAction": "RunInstances"})
    assert not allows("autoscaler", "ec2:TerminateInstances", instance)

    to_ec2, roles = {"iam:PassedToService": "ec2.amazonaws.com"}, "arn:aws:iam::1:role/"
    assert allows("autoscaler", "iam:PassRole", roles + launch["IamInstanceProfile"]["Name"], **to_ec2)
    assert not allows("autoscaler", "iam:PassRole", roles + "fourdiff-head", **to_ec2)
    parameter = re.fullmatch(r"resolve:ssm:(/.*)", launch["ImageId"])[1]
    assert allows("autoscaler", "ssm:GetParameters", f"arn:aws:ssm:us-west-2::parameter{parameter}")


def test_the_buckets_policy_reaches_that_bucket_alone():
    requests = {"ListBucket": "", "GetObject": "/a", "PutObject": "/a", "DeleteObject": "/a"}
    for action, key in requests.items():
        assert allows("bucket", f"s3:{action}", f"arn:aws:s3:::YOUR-BUCKET{key}")
        assert not allows("bucket", f"s3:{action}", f"arn:aws:s3:::YOUR-BUCKET-2{key}")


class Ssh:
    """Takes the place of `subprocess` in Ray's installer: it notes each command, runs none, and can fail some."""

    def __init__(self, failing):
        self.commands, self.failing = [], failing

    def check_call(self, words, **_):
        self.commands.append(command := " ".join(words))
        if self.failing and re.search(self.failing, command):
            raise subprocess.CalledProcessError(1, words)

    def check_output(self, words):
        self.check_call(words)
        return b"[]" if ".Config.Env" in words[-1] else b""

    def first(self, pattern):
        return next((index for index, command in enumerate(self.commands) if re.search(pattern, command)), None)


@pytest.fixture
def set_up(cluster, tmp_path):
    """Has autoscaler v2 set up a new worker. Returns what it sent, and whether the worker counts as ready."""
    from ray.autoscaler.node_provider import NodeProvider
    from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
    from ray.autoscaler.v2.instance_manager.ray_installer import RayInstaller
    from ray.core.generated.instance_manager_pb2 import Instance

    def run(name, kind, failing=None):
        config, ssh, tags = load(name), Ssh(failing), {}
        config["file_mounts"] = {SOURCE: str(tmp_path)}
        config["auth"]["ssh_private_key"] = "key"
        provider = Mock(provider_config={}, node_tags=lambda _: tags, is_terminated=lambda _: False)
        provider.internal_ip.return_value = "127.0.0.1"
        provider.set_node_tags = lambda _, new: tags.update(new)
        provider.get_command_runner = lambda *arguments: NodeProvider.get_command_runner(provider, *arguments)
        try:
            installer = RayInstaller(provider, AutoscalingConfig(config), ssh)
            installer.install_ray(Instance(instance_type=kind, cloud_instance_id="node"), "127.0.0.1")
        except Exception as error:
            if "Ray installation failed" not in str(error):
                raise
        return ssh, tags["ray-node-status"] == "up-to-date"

    return run


ON_THE_HOST = r"until nvidia-smi|prepare-ubuntu\.sh --gpu"
IN_THE_CONTAINER = r"docker exec .*nvidia-smi"


@pytest.mark.parametrize("name", GPUS)
def test_a_gpu_node_checks_its_gpus_on_the_host_and_in_the_container_before_it_joins(set_up, name):
    ssh, ready = set_up(name, "gpu")
    steps = ON_THE_HOST, "docker run .*--gpus all", IN_THE_CONTAINER, r"docker exec .*install\.sh", "ray start"
    order = [ssh.first(step) for step in steps]
    assert ready and None not in order and order == sorted(order)
    for check in (ON_THE_HOST, IN_THE_CONTAINER):
        ssh, ready = set_up(name, "gpu", failing=check)
        assert not ready and ssh.first("ray start") is None


@pytest.mark.parametrize("name", GPUS)
def test_a_cpu_node_installs_fourdiff_and_needs_no_gpu(set_up, name):
    ssh, ready = set_up(name, "cpu", failing="nvidia-smi|--gpu")
    assert ready and ssh.first(r"docker exec .*install\.sh") < ssh.first("ray start")


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_googles_nodes_find_the_script_that_installs_docker_before_ray_needs_it(set_up, kind):
    ssh, _ = set_up("gcp-v100.yaml", kind)
    copy, prepare = ssh.first("^rsync"), ssh.first("prepare-ubuntu")
    assert copy < prepare < ssh.first("docker pull")
    folder = ssh.commands[copy].rpartition(":")[2]
    script = re.search(r"bash (\S+prepare-ubuntu\.sh)", ssh.commands[prepare])[1]
    assert fnmatchcase(f"{folder}cluster/prepare-ubuntu.sh", script)


def test_googles_nodes_have_ssds_in_their_own_zone_and_the_head_has_the_client_library():
    config = load("gcp-v100.yaml")
    kinds = config["available_node_types"].values()
    disks = {disk["initializeParams"]["diskType"] for kind in kinds for disk in kind["node_config"]["disks"]}
    assert disks == {f"zones/{config['provider']['availability_zone']}/diskTypes/pd-ssd"}
    library = re.search(r"google-api-python-client==\S+", " ".join(config["head_setup_commands"]))[0]
    assert library in (ROOT / "docs/cloud.md").read_text()
