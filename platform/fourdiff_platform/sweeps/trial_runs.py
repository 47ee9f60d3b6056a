"""From a trial's record to its run."""

from fourdiff_core.errors import InputError
from fourdiff_core.hub import is_hub_name
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.run import Run, run_at
from fourdiff_platform.runs.sweep_state import TrialRecord
from fourdiff_platform.store.shards import Split
from fourdiff_platform.sweeps.plan import SweepPlan
from fourdiff_platform.training.preflight import open_run, store_of


def checked_run(plan: SweepPlan, record: TrialRecord, location: Location) -> Run:
    """Checked against what its folder holds. Nothing is written."""
    earlier = run.settings if (run := run_at(location)) else {}
    revisions = {name: x for name, x in earlier.items() if name.startswith("model.") and is_hub_name(str(x))}
    config = plan.config(record.values, record.variant, revisions)
    run, manifest = open_run(config, location, store_of(config))
    for split, purpose in (("val", "to choose on"), (plan.settings.test.split, "for its tables")):
        if not len(Split(manifest, split)):
            raise InputError(f"A sweep needs {split} pairs {purpose}, and {manifest.location} has none. Ingest some.")
    if not config.validation.pairs:
        raise InputError("A sweep chooses on validation data, so --validation.pairs cannot be 0.")
    return run
