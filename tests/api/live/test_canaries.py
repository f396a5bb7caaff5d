"""Canaries on both databases. Version n always takes action n - 1."""

import dataclasses

import numpy as np
import pytest

from policyserve.errors import Conflict
from policyserve.registry import aliases, canaries, experience, leases, models, versions
from policyserve.registry import tables as t
from policyserve.schema.job_spec import CanaryTerms
from policyserve.schema.reports import Estimate
from tests.support import registry
from tests.support.live import declare_with_versions


def start(database, version, share=0.5, promote="when_better"):
    return canaries.put(database, "shop", "production", version, CanaryTerms(share=share, promote=promote))


def play(replica, means, count=200):
    rng, made = np.random.default_rng(0), replica.decide_all([{}] * count)
    replica.report(*((each, rng.normal(means[each["action"]])) for each in made))
    replica.end_windows()
    return made


def newest(database, model="shop"):
    return canaries.get(database, model, "production")


def test_a_better_canary_is_promoted_with_its_evidence_and_can_be_rolled_back(database, replica):
    declare_with_versions(database, "shop", [0, 1])
    start(database, 2, share=0.25)
    assert {made["version"] for made in replica.decide_all([{}] * 20, "shop@1")} == {1}
    made = play(replica, [0, 0], 400)
    canary = newest(database)
    assert (canary.state, canary.verdict, canary.episodes) == ("running", "unknown", 400)
    assert canary.canary_episodes == sum(each["version"] == 2 for each in made) == pytest.approx(100, abs=25)
    assert canary.canary_return_standard_error == pytest.approx(canary.canary_episodes**-0.5, rel=0.2)
    assert models.get(database, "shop").canaries == {"production": 2}

    play(replica, [0, 3], 400)
    canary, move = newest(database), aliases.get(database, "shop", "production").history[0]
    assert (canary.state, [point.episodes for point in canary.history]) == ("promoted", [400, 800])
    assert (move.version, move.evidence.verdict, move.evidence.interval) == (2, "better", canary.interval)
    assert {each["version"] for each in replica.decide_all([{}] * 20)} == {2}
    assert aliases.roll_back(database, "shop", "production", 2).version == 1


def test_a_worse_canary_ends_by_itself_and_a_better_one_waits_to_be_promoted(database, replica):
    declare_with_versions(database, "shop", [0, 1, 2])
    start(database, 2, promote="never")
    with pytest.raises(Conflict, match="is the canary of production"):
        versions.delete(database, "shop", "2")
    play(replica, [0, -3, 3])
    assert (newest(database).state, models.get(database, "shop").canaries) == ("rejected", {})

    start(database, 3, promote="never")
    play(replica, [0, -3, 3])
    assert (newest(database).state, newest(database).verdict) == ("running", "better")
    assert (start(database, 3).state, models.get(database, "shop").serving_version) == ("promoted", 3)


def test_ending_one_named_canary_is_refused_once_it_was_replaced_or_promoted(database):
    declare_with_versions(database, "shop", [0, 1, 2])
    first, second = start(database, 2), start(database, 3)
    with pytest.raises(Conflict, match="version 3 has taken its place"):
        canaries.stop(database, "shop", "production", first.id)
    assert newest(database).state == "running"
    aliases.point(database, "shop", "production", 3)
    with pytest.raises(Conflict, match="version 3 has been promoted"):
        canaries.stop(database, "shop", "production", second.id)


def test_another_share_starts_afresh_and_a_move_of_the_alias_stops_the_canary(database, replica):
    declare_with_versions(database, "shop", [0, 1, 2])
    with pytest.raises(Conflict, match="already"):
        start(database, 1)
    start(database, 2)
    play(replica, [0, 0], 10)
    replica.decide_all([{}] * 10)
    assert [start(database, 2, share).episodes for share in (0.5, 0.2)] == [10, 0]
    replica.end_windows()
    aliases.point(database, "shop", "production", 3)
    listed = canaries.page(database, "shop", None, 10).items
    assert [(canary.state, canary.episodes) for canary in listed] == [("stopped", 0), ("replaced", 10)]


def test_episodes_stay_with_their_version_and_count_in_the_order_in_which_they_began(database, replica, other_replica):
    """The canary's good episodes are its long ones, so those that end first make it look far worse than it is."""
    declare_with_versions(database, "shop", [0, 1])
    start(database, 2)
    first = replica.decide_all([{"episode": str(n)} for n in range(300)])
    long = [n for n, made in enumerate(first) if made["version"] == 2 and n % 2]
    replica.report(*((made, -(made["version"] == 2), n not in long) for n, made in enumerate(first)))
    second = other_replica.decide_all([{"episode": str(n)} for n in long])
    assert {made["version"] for made in second} == {2}
    with database.write() as connection:
        connection.execute(t.decisions.update().where(t.decisions.c.number <= 300).values(made_at=0))
    replica.close_due()
    assert (replica.summary().episodes, newest(database).verdict) == (300 - len(long), "unknown")

    replica.report(*((made, 2, True) for made in second))
    replica.end_windows()
    canary = newest(database)
    assert (canary.state, canary.episodes, canary.baseline_return) == ("running", 300, 0)
    assert canary.canary_return == pytest.approx(2 * len(long) / canary.canary_episodes - 1)


def run_job(database, verdict="unknown", score=None, promote="when_better"):
    job = registry.submit(database, canary={"promote": promote})
    claim = leases.claim(database, "owner")
    leases.start(database, claim.lease, claim.spec, "task", *registry.SPACES)
    estimate = Estimate(predicted_return=None, logged_return=0, episodes=1, verdict=verdict)
    leases.register(database, claim.lease, dataclasses.replace(registry.version(job, score), estimate=estimate))
    served_meanwhile = models.get(database, "m").serving_version
    leases.end(database, claim.lease, leases.Ending("succeeded"))
    model = models.get(database, "m")
    return served_meanwhile, model.serving_version, model.canaries.get("production")


def set_lead(database, difference):
    with database.write() as connection:
        moments = {"canary_moments": [100, difference, 100], "baseline_moments": [100, 0, 100]}
        connection.execute(t.canaries.update().filter_by(state="running").values(moments))


def store_episodes(database, count):
    episode = experience.NewEpisode("", "", 1, 0, True, None, False, "2026-01-01T00:00:00.000Z", None, None, b"")
    experience.add(database, models.get(database, "m"), [episode._replace(id=str(n)) for n in range(count)])


def test_repeated_jobs_set_the_first_version_and_then_take_turns_as_the_canary(database):
    assert run_job(database, "worse") == run_job(database, promote="never") == (None, None, None)
    assert run_job(database) == (None, 3, None)
    assert run_job(database) == run_job(database, "better") == (3, 3, 4)
    set_lead(database, -0.01)
    assert run_job(database, "worse") == (3, 3, 4)
    assert run_job(database) == (3, 3, 7)
    store_episodes(database, 401)
    set_lead(database, 0.01)
    assert [run_job(database)[2] for _ in range(6)] == [7] * 5 + [13]
    canaries.put(database, "m", "production", 4, CanaryTerms())
    set_lead(database, -0.01)
    assert run_job(database) == (3, 3, 4)


@pytest.mark.parametrize(("lead", "stored_episodes", "canary"), [(0.1, 401, 2), (0.1, 400, 3), (0.3, 400, 2)])
def test_a_slight_lead_gives_way_once_the_experience_has_doubled(database, lead, stored_episodes, canary):
    assert [run_job(database)[2] for _ in range(2)] == [None, 2]
    set_lead(database, lead)
    store_episodes(database, stored_episodes)
    assert run_job(database)[2] == canary


def test_a_job_with_a_canary_does_not_serve_its_versions_untried(database):
    registry.finished(database, [1])
    assert run_job(database, score=9) == (1, 1, 2)
    assert (newest(database, "m").job, models.get(database, "m").best_version) == (2, 2)
