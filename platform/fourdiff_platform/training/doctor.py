"""`fourdiff doctor`: tries a run's workers for a few minutes, before the run spends hours on them."""

import uuid
from collections import defaultdict
from dataclasses import replace

from fourdiff_core.errors import FourdiffError
from fourdiff_platform.io.terminal import counted, say, show_table
from fourdiff_platform.runs.settings import Values
from fourdiff_platform.training import preflight
from fourdiff_platform.training.job import OutOfMemory
from fourdiff_platform.training.journal import Journal
from fourdiff_platform.training.logger import Event
from fourdiff_platform.training.recovery import smaller_job

DEPTH_FIT_STEPS = 100  # enough to put the points in view, which is all that a step's time depends on


def doctor(given: Values, local: bool = False) -> None:
    """Leaves the run itself alone. Fails if any check does."""
    config, location, store = request = preflight.resolve_request(given)
    preflight.check_launchable(request, local)
    if request.needs_rooms:
        preflight.make_rooms(config, store, local)
    run, manifest = preflight.open_run(*request)
    steps_left = max(0, config.steps - run.last_step())
    changes: Values = {"init_from": None} if run.last_step() else {}
    if (fit_steps := config.values.get("model.depth.fit_steps", 0)) > DEPTH_FIT_STEPS:
        changes |= {"model.depth.fit_steps": min(fit_steps, DEPTH_FIT_STEPS)}
    scratch = location / ".." / f".doctor-{uuid.uuid4().hex[:8]}"
    job, cluster = preflight.prepare_job(replace(run.with_settings(changes), location=scratch), manifest, local)
    job = replace(job, run=job.run.with_settings({"use_cache": False}))  # it reads the caches, and adds none
    say(f"Trying {run.name} on {counted(1 if local else config.workers, 'worker')}.")

    from fourdiff_platform.training.launch import launch

    events: list[Event] = []
    journal = Journal(events.append, plain=local)
    try:
        while True:
            try:
                launch("fourdiff_platform.training.examination:examine", job, cluster, journal)
                break
            except OutOfMemory as error:
                job = smaller_job(job, journal, error)
                events.clear()
    finally:
        failures = _show_checks([event for event in events if event["kind"] == "check"])
        scratch.remove()
    if failures:
        raise FourdiffError("\n".join(["The doctor found problems:", *failures]))
    (speed,) = (event for event in events if event["kind"] == "speed")
    _show_speed(speed, config.batch_size, steps_left, job.resources.gpu)


def _show_checks(checks: list[Event]) -> list[str]:
    """Ranks that found the same share a row. Returns the failures."""
    ranks = defaultdict(list)
    for check in sorted(checks, key=lambda check: (check["order"], check["rank"])):
        ranks[check["name"], check["passed"], check["detail"]].append(str(check["rank"]))
    rows = [
        [name, ", ".join(x), "ok" if passed else "FAILED", detail if passed else ""]
        for (name, passed, detail), x in ranks.items()
    ]
    if rows:
        show_table(["check", "ranks", "result", "found"], rows)
    return [f"{name}, on rank {', '.join(x)}: {detail}" for (name, passed, detail), x in ranks.items() if not passed]


def _show_speed(speed: Event, batch_size: int, steps: int, gpu: bool) -> None:
    hours, kind = steps * speed["seconds"] / 3600, "GPU" if gpu else "worker"
    rate = batch_size / speed["seconds"]
    say(f"Speed: {rate:.1f} pairs a second over {counted(speed['steps'], 'step')} ({speed['setup']}).")
    say(f"Waiting for data took {speed['data_wait']:.0%} of that time.")
    say(f"Peak memory: {speed['peak_bytes'] / 1e9:.2f} GB on a {kind}.")
    say(
        f"The run's {steps} steps would take {hours:.3g} hours, which is {hours * speed['workers']:.3g} {kind}-hours. "
        "That leaves out validation and checkpoints."
    )
