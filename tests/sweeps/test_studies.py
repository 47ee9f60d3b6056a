"""From a study and flags to trials' settings, without Ray."""

import pytest

from fourdiff_core.settings import differences
from fourdiff_platform.sweeps.catalog import STUDIES, find_study
from fourdiff_platform.sweeps.plan import SweepPlan
from helpers.servers import python


def plan(study, **flags):
    return SweepPlan.of(find_study(str(study)), {name.replace("__", "."): x for name, x in flags.items()}, None)


def test_each_of_the_papers_variants_changes_only_what_its_name_says_and_has_the_same_budget():
    tables = plan("tables", preset="paper", data="egoexo4d")
    assert tables.name == "tables-paper-egoexo4d" and tables.inexpressible(store_has_depth=False) == {}
    configs = {name: tables.config(trial.values) for name, trial in tables.comparisons({}).items()}
    assert {(config.steps, config.batch_size, config.wandb.group) for config in configs.values()} == {
        (300_000, 128, tables.name)
    }
    changed = {name: differences(tables.base.identity, config.identity) for name, config in configs.items()}
    assert len(changed) == 10 and changed["4diff-seed0"] == []
    assert changed["clip-encoder-seed0"] == ["  model.encoder.network: 'dinov2' -> 'clip'"]
    assert changed["depth-from-scratch-seed0"] == ["  model.depth.pretrained: True -> False"]
    assert (configs["pix2pix-seed0"].optimizer.lr, configs["pix2pix-seed0"].optimizer.beta1) == (2e-4, 0.5)


def test_what_a_preset_cannot_express_is_named():
    assert list(plan("ablations").inexpressible(store_has_depth=True)) == ["clip-encoder"]
    assert "depth-from-scratch" in plan("ablations").inexpressible(store_has_depth=False)
    assert plan("ablations", preset="fast", data="x").inexpressible(True).keys() == {
        "depth-from-scratch",
        "frozen-depth",
    }
    assert all(plan(name).base.validation.metric == "lpips" for name in STUDIES)


def test_a_yaml_study_crosses_variants_grid_and_seeds_and_flags_win(tmp_path):
    (tmp_path / "my study.yaml").write_text(
        "settings: {steps: 50, batch-size: 2, test: {clip: false}}\nseeds: 2\n"
        "variants:\n  as-it-is:\n  wide: {model: {denoiser.width: 96}}\n"
        "grid: {optimizer.lr: [1e-3, 4e-3]}\n"
        "search:\n  optimizer: {depth_lr: {low: 1e-6, high: 1e-3, log: true}}\n  model.framing: [crop, squeeze]\n"
    )
    mine = plan(tmp_path / "my study.yaml", batch_size="4", seed="5")
    trials = mine.comparisons({})
    config = mine.config(trials["wide+lr=1e-3-seed6"].values)
    assert mine.name == "my_study" and len(trials) == 8 and "as-it-is+lr=4e-3-seed5" in trials
    assert (config.model.denoiser.width, config.optimizer.lr, config.seed, config.batch_size) == (96, 1e-3, 6, 4)
    assert config.optimizer.decay_steps == 50 and not mine.settings.test.clip
    assert mine.study.search["optimizer.depth_lr"] == {"low": 1e-6, "high": 1e-3, "log": True}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("variant: {a: {}}", "Did you mean variants?"),
        ("seeds: 2", "varies nothing"),
        ("variants: [a, b]", "must hold `name: value` lines"),
        ("variants: {a: 3}", "must hold settings"),
        ("variants: {../a: {}}", "must be named in letters"),
        ("variants: {a: {optimiser.lr: 1}}", "In a: There is no setting 'optimiser.lr'"),
        ("variants: {a: {validation.metric: psnr}}", "cannot differ in validation.metric"),
        ("variants: {prior: {}}", "prior is the name of a reference row"),
        ("variants: {a: {optimizer.lr: 1}}\ngrid: {optimizer: {lr: [2, 3]}}", "both by the grid and by the variant a"),
        ("variants: {a: {optimizer.lr: 1, optimizer: {lr: 2}}}", "optimizer.lr is set twice"),
        ("variants: {a: {}}\nseeds: 2\nsettings: {seeds: 3}", "seeds is set twice"),
        ("grid: {optimizer.lr: 1}", "needs a list"),
        ("grid: {optimizer.lr: [1, -1]}", "In lr=-1: Setting optimizer.lr"),
        ("grid: {optimizer.lr: [1, 1]}", "twice"),
        ("search: {optimizer.lr: {low: 0, high: 1, log: true}}", "a range of numbers"),
        ("search: {optimizer.lr: {low: -1, high: 1}}", "In search: Setting optimizer.lr"),
        ("search: {steps: [1, 2]}", "not a setting that can be searched"),
        ("variants: {a: {}}\nseeds: 0", "Setting seeds"),
    ],
)
def test_a_bad_study_is_refused_with_its_cause(fourdiff, tmp_path, text, message):
    (tmp_path / "study.yaml").write_text(text)
    assert message in fourdiff("sweep", tmp_path / "study.yaml", code=1)


def test_refusals_load_neither_torch_nor_ray():
    loaded = python(
        "import contextlib, sys\nfrom fourdiff_platform.cli import main\n"
        "for line in ['sweep ablatoins', 'sweep --optimizer.lr 0', 'evaluate --pairs -1', 'serve --replicas x',"
        " 'serve --host 192.0.2.1', 'predict x --head 1,1']:\n"
        "    with contextlib.suppress(SystemExit): main(line.split()); sys.modules['accepted'] = sys\n"
        "print(*sys.modules)"
    )
    assert not {"torch", "ray", "accepted"} & set(loaded.split())


def test_a_setting_goes_to_the_variants_whose_methods_have_it(tmp_path):
    (tmp_path / "mine.yaml").write_text("variants: {paper: {}, mine: {model.method: 'warp_and_fix:WarpAndFix'}}")
    both = plan(tmp_path / "mine.yaml", model__width="7", model__denoiser__width="96")
    paper, mine = (both.config(values, name).model for name, values in both.study.variants.items())
    assert (paper.denoiser.width, mine.width) == (96, 7) and not hasattr(mine, "denoiser")


def test_the_studies_of_plus_leave_the_papers_variants_alone_and_take_out_one_part_at_a_time():
    tables, both, parts = plan("tables"), plan("tables+plus"), plan("plus-parts")
    for name, changes in tables.study.variants.items():
        assert both.config(both.study.variants[name], name).identity == tables.config(changes, name).identity
    assert both.config(both.study.variants["plus"], "plus").identity == parts.base.identity
    for name, changes in parts.study.variants.items():
        assert len(differences(parts.base.identity, parts.config(changes, name).identity)) == len(changes)
    rows = {row for labels in parts.study.contrasts.values() for row in labels}
    assert rows == parts.study.variants.keys() | parts.study.rescored.keys()
