"""The CPUs that this process may use."""

import os
from pathlib import Path, PurePosixPath


def count_available_cpus(root: Path = Path("/")) -> int:
    """Return the number of CPUs that both the affinity mask and the cgroups' quotas allow, and at least 1."""
    return max(1, int(min([os.process_cpu_count() or 1, *_read_cgroup_quotas(root)])))


def _read_cgroup_quotas(root: Path) -> list[float]:
    """Return the CPU quota of this process's cgroup and of each ancestor that has one, for cgroups v1 and v2."""
    membership = root / "proc/self/cgroup"
    quotas = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, cgroup = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        relative = PurePosixPath(cgroup.lstrip("/"))
        for directory in (relative, *relative.parents):
            files = [root / "sys/fs/cgroup" / controllers / directory / name for name in names]
            if files[0].exists():
                quota, period = " ".join(file.read_text() for file in files).split()
                if quota not in ("max", "-1"):
                    quotas.append(int(quota) / int(period))
    return quotas
