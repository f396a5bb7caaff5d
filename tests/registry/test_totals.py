"""The running totals must give what counting the episodes themselves would."""

import numpy as np
import pytest

from policyserve.registry import experience, models, totals
from policyserve.schema.job_spec import Period
from tests.support.registry import SPACES

PERIODS = [(None, None), ("2027-01-02", None), ("2027-01-01T07", "2027-01-03T05"), ("2028", None)]


def logged(rng, number):
    realised, ended_at = float(rng.normal()), f"2027-01-0{1 + number // 40}T{rng.integers(24):02}:00:00.000Z"
    version, far = int(rng.integers(3)) or None, int(rng.integers(3))
    returns = (1.0, realised) if version else (None, None)
    return experience.NewEpisode(
        str(number), "", 2, realised, True, version, False, ended_at, *returns, b"", version and far
    )


def assert_counts(database, episodes):
    for since, until in PERIODS:
        chosen = [episode for episode in episodes if (since or "") <= episode.ended_at < (until or "9")]
        summary = experience.summarise(database, "m", since, until)
        assert (summary.episodes, summary.steps) == (len(chosen), 2 * len(chosen))
        assert summary.left_out.no_version == sum(episode.version is None for episode in chosen)
        assert len(summary.days) == len({(each.version, each.ended_at[:10]) for each in chosen if each.version})
        for drift, far in zip(summary.versions, summary.unfamiliar, strict=True):
            own = [episode for episode in chosen if episode.version == drift.version]
            returns = [episode.realised_return for episode in own]
            assert (drift.realised_return, drift.gap) == pytest.approx((np.mean(returns), np.mean(returns) - 1))
            assert drift.realised_return_standard_error == pytest.approx(np.std(returns, ddof=1) / len(own) ** 0.5)
            assert (far.steps, far.unfamiliar) == (2 * len(own), sum(episode.unfamiliar_steps for episode in own))
        listed = experience.page(database, "m", since, until, None, 1000).items
        assert [summary.id for summary in listed] == [episode.id for episode in chosen]


def test_totals_follow_posts_and_deletions_for_any_period(database, monkeypatch):
    monkeypatch.setattr(totals, "_BLOCK", 32)
    rng = np.random.default_rng(0)
    episodes = [logged(rng, number) for number in range(150)]
    outlier = episodes[-1]._replace(id="outlier", version=1, predicted_return=1e-200, realised_return=1e30)
    models.declare(database, "m", *SPACES)
    for part in (episodes[:50], episodes[40:], [outlier]):
        experience.add(database, models.get(database, "m"), part)
    experience.delete_one(database, "m", "outlier")
    assert_counts(database, episodes)
    with database.read() as connection:
        period = Period.model_validate({"from": "2027-01-02"})
        assert totals.extent(connection, "m", period, last_serial=100) == (60, 120, 100)

    kept = [episode for episode in episodes if not "2027-01-01T20" <= episode.ended_at < "2027-01-02T09"]
    assert experience.delete(database, "m", "2027-01-01T20", "2027-01-02T09") == len(episodes) - len(kept)
    assert_counts(database, kept)
