import numpy as np
import pytest

from fourdiff_platform.loader.sampler import Sampler, get_batch_slots
from fourdiff_platform.store.shards import GROUP_ROWS


@pytest.mark.parametrize("seed", range(20))
def test_an_epoch_repeats_no_pair_and_is_the_same_for_any_workers_and_any_start(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(1, 9, rng.integers(12, 1500))
    batch = int(rng.integers(1, 12))
    order, everyone = Sampler(groups, batch, seed), range(batch)
    steps = range(3 * order.epoch_steps)
    rows = order.get_rows(steps, everyone)
    for epoch in np.split(rows, 3):
        assert len(np.unique(epoch)) == epoch.size > groups.sum() - batch and epoch.max() < groups.sum()
    assert not np.array_equal(*np.split(rows, 3)[:2])

    workers, rest = int(rng.integers(1, batch + 1)), steps[rng.integers(len(steps)) :]
    shares = [get_batch_slots(rank, workers, batch) for rank in range(workers)]
    by_rank = [np.concatenate([order.get_rows(span, slots) for span in order.split_windows(rest)]) for slots in shares]
    np.testing.assert_array_equal(np.hstack(by_rank), rows[rest.start :])
    assert [seed for slots in shares for seed in order.get_seeds(7, slots)] == order.get_seeds(7, everyone)


def test_32_ranks_mix_2000_takes_nearly_as_a_true_shuffle_does():
    rng = np.random.default_rng(0)
    take_groups = rng.integers(15, 150, 2000)  # 30 s to 5 minutes, with four cameras
    take_of = np.repeat(np.arange(2000), take_groups * GROUP_ROWS)
    order = Sampler(np.full(take_groups.sum(), GROUP_ROWS), 128, 0)
    epoch = np.hstack([order.get_rows(range(order.epoch_steps), get_batch_slots(rank, 32, 128)) for rank in range(32)])
    assert len(np.unique(epoch)) == epoch.size > len(take_of) - 128
    shuffled = len(np.unique(rng.permutation(take_of)[: 50 * 128]))
    for start in (0, 1000, 5200, order.epoch_steps - 50):
        assert len(np.unique(take_of[epoch[start : start + 50]])) >= 0.7 * shuffled


def test_no_two_samples_share_their_noise():
    order = Sampler(np.array([8]), 128, 0)
    seeds = [seed for step in range(0, 300_000, 100) for seed in order.get_seeds(step, range(128))]
    assert len(set(seeds)) == len(seeds) and max(seeds) < 2**32
