"""Runs one function over many items, as a Ray Data job or in this process."""

import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fourdiff_core.errors import FourdiffError, Outage
from fourdiff_platform.io.locations import StorageOutage
from fourdiff_platform.io.terminal import Bar, warn
from fourdiff_platform.runtime.capacity import Cluster
from fourdiff_platform.runtime.connection import dataset_of
from fourdiff_platform.runtime.outside_code import Shipment

if TYPE_CHECKING:
    import torch

DOWNLOAD_PAUSES = (2, 5, 15, 30, 60, 60, 120)  # seconds between a worker's tries
NOTICE_SECONDS = 60
WORKER_CPUS = 8  # at most. Workers are few and wide, because each holds a copy of the model.


def parallel_map[Item, Result](
    title: str, work: Callable[[Item], Result], items: Sequence[Item], cluster: Cluster
) -> Iterator[Result]:
    """One CPU task an item. Results come as they finish."""
    if cluster.local:
        return _counted(title, len(items), map(work, items))
    return _on_ray(title, items, _Worker(Shipment.of(lambda: work)).__call__, {"num_cpus": 1})


def map_with_model[Item, Result](
    title: str,
    load: Callable[[torch.device], Callable[[Item], Result]],
    items: Sequence[Item],
    cluster: Cluster,
    workers: int = 0,
    in_order: bool = False,
) -> Iterator[Result]:
    """Each worker calls `load` once with its device, for the function that it then applies. It prefers GPUs."""
    gpu = cluster.total("GPU") > 0

    def load_here() -> Callable[[Item], Result]:
        from fourdiff_core.devices import assigned_device

        return load(assigned_device(gpu))

    if cluster.local:
        return _counted(title, len(items), map(load_here(), items))
    import ray.data

    if gpu:
        limit, resources = cluster.total("GPU"), {"num_gpus": 1, "num_cpus": 1}
    else:
        cpus = min(WORKER_CPUS, cluster.smallest("CPU"), max(1, cluster.total("CPU") // (workers or 1)))
        limit, resources = cluster.total("CPU") // cpus, {"num_cpus": cpus}
    if not cluster.is_external:  # one machine has no node to lose, and Ray warns of restarts at every start
        resources["max_restarts"] = 0
    limit = min(limit, len(items), workers or limit)
    pool = ray.data.ActorPoolStrategy(min_size=limit if workers else 1, max_size=limit, max_tasks_in_flight_per_actor=2)
    options = {"fn_constructor_args": [Shipment.of(load_here)], "compute": pool, **resources}
    return _on_ray(title, items, _Worker, options, in_order)


class _Worker:
    """Items and results cross Ray Data as pickles of our own making, so that its rows stay flat."""

    def __init__(self, load: Shipment[Callable[[], Callable[[Any], Any]]]) -> None:
        self.load = load
        self.work: Callable[[Any], Any] | None = None

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        from ray import cloudpickle

        def attempt() -> Any:
            self.work = self.work or self.load.open()()
            return self.work(cloudpickle.loads(row["item"]))

        # Errors are raised again in the driver, without Ray's tracebacks around them.
        try:
            result = through_download_outages(attempt)
        except FourdiffError as error:
            result = error
        except Exception:
            result = FourdiffError(f"A worker failed:\n{traceback.format_exc()}")
        return {"result": cloudpickle.dumps(result)}


def through_download_outages[Result](attempt: Callable[[], Result]) -> Result:
    for pause in DOWNLOAD_PAUSES:
        try:
            return attempt()
        except StorageOutage:
            raise  # it has been waited for already
        except Outage:
            time.sleep(pause)
    return attempt()


def _on_ray(
    title: str, items: Sequence[Any], worker: Any, options: dict[str, Any], in_order: bool = False
) -> Iterator[Any]:
    from ray import cloudpickle

    rows = dataset_of([{"item": cloudpickle.dumps(item)} for item in items])
    rows.context.execution_options.preserve_order = in_order
    tables = rows.map(worker, **options).iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    results = (cloudpickle.loads(data) for table in tables for data in table["result"].to_pylist())
    with _naming_shortages({name: count for name in ("GPU", "CPU") if (count := options.get(f"num_{name.lower()}s"))}):
        for result in _counted(title, len(items), results):
            if isinstance(result, FourdiffError):
                raise result
            yield result


def _counted[Result](title: str, total: int, results: Iterator[Result]) -> Iterator[Result]:
    with Bar(title, total) as bar:
        for done, result in enumerate(results, start=1):
            yield result
            bar.update(done)


@contextmanager
def _naming_shortages(bundle: dict[str, float]) -> Iterator[None]:
    """While no node that is up can run the work, says so. The job holds no node meanwhile, so it goes on waiting."""
    from fourdiff_platform.runtime.waiting import describe_shortage, room_for

    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(NOTICE_SECONDS):
            if not room_for(bundle):
                warn(f"Waiting for {describe_shortage(bundle, 1)}.")

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
