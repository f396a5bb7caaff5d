"""From decisions and outcomes to experience, on both databases."""

import numpy as np
import pytest
import sqlalchemy as sa

from policyserve.api.live import closer, intake
from policyserve.errors import Conflict, NotFound
from policyserve.registry import aliases, canaries, closing, decisions, experience, models, versions
from policyserve.registry import tables as t
from policyserve.registry.copying import copy
from policyserve.registry.database import Database
from policyserve.runtime.settings import sqlite_url
from policyserve.schema.job_spec import CanaryTerms
from policyserve.schema.spaces import Box, Dict, Discrete
from tests.support.live import Replica, declare_with_versions


def stored_ids(database):
    with database.read() as connection:
        return set(connection.scalars(sa.select(t.decisions.c.id)))


def test_outcomes_join_in_any_order_and_decisions_count_only_after_their_window(database, replica, other_replica):
    declare_with_versions(database, "shop", [2], default_reward=-1)
    first, second, silent = replica.decide_all([{"observation": [n], "explore": 0.3} for n in range(3)])
    stranger = {"id": first["id"][:-1] + "x"}
    recorded = other_replica.report((second, 5), (stranger, 1), (first, 1), (first, 1), (second, 2))
    assert (recorded.stored, recorded.duplicates) == (3, 1)
    assert [(refused.index, refused.reason) for refused in recorded.refused] == [(1, "unknown")]
    replica.close_due()
    assert (replica.summary().episodes, replica.summary().decisions.pending) == (0, 3)

    replica.end_windows()
    for made, (summary, episode), reward in zip((first, second, silent), replica.episodes(), (1, 2, -1), strict=True):
        assert (summary.id, summary.version, summary.explored) == (made["id"], 1, made["explored"])
        assert (episode.actions.tolist(), episode.rewards.tolist(), episode.terminated) == (
            [made["action"]],
            [reward],
            True,
        )
        assert (
            episode.probabilities.tolist() == [made["probability"]] == [pytest.approx(0.1 if made["explored"] else 0.8)]
        )
    late = replica.report((first, 1), (silent, 3))
    assert (late.stored, late.duplicates, late.refused[0].reason) == (0, 1, "late")
    counts = {"made": 3, "pending": 0, "rewarded": 2, "defaulted": 1, "late_outcomes": 1, "unknown_outcomes": 1}
    assert replica.summary().decisions.model_dump() == counts


def test_interleaved_episodes_end_where_an_outcome_says_so_or_are_cut(database, replica, other_replica):
    declare_with_versions(database, "shop", [1])
    names = ["again", "cut", "again", "lone", "cut", "again", "cut", "again"]
    made = [
        (replica, other_replica)[n % 2].decide(observation=[n], episode=name, explore=0.5)
        for n, name in enumerate(names)
    ]
    # The first ending is told only after the name has been used again, and a later reward does not undo it.
    replica.report((made[7], 7, True), (made[2], None, True), *((made[n], n) for n in range(7)))
    replica.end_windows()
    found = [
        (summary.id, episode.observations[:, 0].tolist(), episode.rewards.tolist(), episode.terminated)
        for summary, episode in replica.episodes()
    ]
    assert found == [
        (f"again@{made[0]['id']}", [0, 2, 2], [0, 2], True),
        (f"cut@{made[1]['id']}", [1, 4, 6], [1, 4], False),
        (f"again@{made[5]['id']}", [5, 7, 7], [5, 7], True),
    ]
    assert replica.summary().decisions.pending == 0


def test_an_episode_outlasts_the_window_of_its_first_decisions(database, replica, monkeypatch):
    monkeypatch.setattr(decisions, "MOST_STEPS", 4)
    declare_with_versions(database, "shop", [1])
    made = replica.decide_all([{"observation": [n], "episode": "long"} for n in range(3)])
    with database.write() as connection:
        connection.execute(t.decisions.update().where(t.decisions.c.number < 3).values(made_at=0))
    replica.close_due()
    assert replica.summary().episodes == 0
    assert [refused.index for refused in replica.report((made[1], 1), (made[2], 2)).refused] == [0]
    replica.decide_all([{"observation": [n], "episode": "long"} for n in range(3, 6)])
    replica.end_windows()
    assert [episode.observations[:, 0].tolist() for _, episode in replica.episodes()] == [[0, 1, 2, 3], [4, 5]]


def test_an_episode_keeps_its_version_through_a_promotion_until_that_is_deleted(database, replica, other_replica):
    declare_with_versions(database, "shop", [0, 1, 2])
    ending, _ = replica.decide_all([{"episode": "ending"}, {"episode": "staying"}])
    aliases.point(database, "shop", "production", 2)
    assert other_replica.decide(episode="staying", action=2)["version"] is None
    assert [other_replica.decide(episode=name)["action"] for name in ("staying", "new")] == [0, 1]
    with pytest.raises(Conflict, match="stays with the version that it began with"):
        replica.decide("shop@2", episode="staying")
    replica.report((ending, 0, True))
    assert replica.decide(episode="ending")["version"] == 2
    aliases.point(database, "shop", "production", 3)
    versions.delete(database, "shop", "1")
    assert [replica.decide(episode="staying")["version"] for _ in range(2)] == [3, 3]


def test_a_key_gives_the_same_decision_on_any_replica_and_after_the_window(database, replica, other_replica):
    declare_with_versions(database, "shop", [])
    first, twin = replica.decide_all([{"explore": 1}] * 2, key=b"k")
    replica.end_windows()
    assert first == twin == other_replica.decide(key=b"k", explore=1)
    with pytest.raises(Conflict, match="another request"):
        replica.decide(key=b"k", action=1)
    assert (first["version"], replica.summary().episodes, replica.summary().decisions.made) == (None, 1, 1)


def test_masks_labels_and_the_callers_own_actions_reach_the_log(database, replica):
    observations = Dict(
        spaces={"day": Discrete(n=2, labels=["work", "rest"]), "stock": Box(shape=[2], dtype="float64")}
    )
    declare_with_versions(database, "shop", [], (observations, Discrete(n=3, start=5, labels=["a", "b", "c"])))
    step = {"observation": {"day": "rest", "stock": [0.1, 1e12]}, "episode": "e"}
    own = replica.decide(**step, action="b", probability=0.25)
    drawn = replica.decide(**step, explore=1, action_mask=[0, 0, 1])
    assert [(made["action"], made["action_label"], made["probability"]) for made in (own, drawn)] == [
        (6, "b", 0.25),
        (7, "c", 1),
    ]
    replica.report((drawn, 1, True))
    replica.decide(observation=step["observation"], action=5)
    replica.end_windows()
    (_, episode), (_, unknown_chance) = replica.episodes()
    assert episode.observations.tolist() == [[0.1, 1e12, 1]] * 3
    assert episode.masks.tolist() == [[1, 1, 1], [0, 0, 1], [0, 0, 1]]
    assert (episode.probabilities.tolist(), unknown_chance.probabilities) == ([0.25, 1], None)


def test_pictures_and_continuous_actions_reach_the_log_as_they_were(database, replica):
    screen = np.random.default_rng(0).integers(0, 256, (24, 24, 3))
    declare_with_versions(database, "shop", [], (Box(shape=[24, 24, 3], dtype="uint8"), Box(low=[0, 0], high=[2, 5])))
    made = replica.decide(observation=screen.tolist(), explore=1)
    replica.end_windows()
    ((_, episode),) = replica.episodes()
    assert episode.observations[0].tolist() == screen.ravel().tolist()
    assert episode.actions.tolist() == [pytest.approx(made["action"])]
    assert episode.probabilities.tolist() == [made["probability"]] == [0.1]


def test_two_processes_that_close_the_same_decisions_store_them_once(database, replica, monkeypatch):
    declare_with_versions(database, "shop", [1], reward_window_seconds=0.001)
    replica.decide_all([{}] * 3)
    as_rows = intake.as_rows

    def overtaken(*arguments):
        monkeypatch.setattr(intake, "as_rows", as_rows)
        monkeypatch.setattr(closing, "_CLAIM_SECONDS", 0)
        replica.close_due()
        return as_rows(*arguments)

    monkeypatch.setattr(intake, "as_rows", overtaken)
    replica.end_windows()
    summary = replica.summary()
    assert (summary.episodes, summary.decisions.defaulted, summary.decisions.pending) == (3, 3, 0)


def test_deleting_experience_or_the_model_deletes_its_decisions(database, replica):
    declare_with_versions(database, "shop", [])
    bodies = [{"explore": 1, "episode": name} for name in ("two", "two", None, "lone")]
    _, _, single, lone = replica.decide_all(bodies)
    replica.end_windows()
    pending = replica.decide(explore=1, episode="pending")
    experience.delete_one(database, "shop", replica.episodes()[0][0].id)
    assert stored_ids(database) == {single["id"], lone["id"], pending["id"]}
    assert experience.delete(database, "shop", None, "2999-01-01") == 1
    assert stored_ids(database) == {pending["id"]}
    with pytest.raises(Conflict, match="delete_experience"):
        models.delete(database, "shop", with_experience=False)
    experience.delete(database, "shop", None, None)
    assert (stored_ids(database), replica.summary().decisions.pending) == (set(), 0)
    assert replica.report((pending, 1)).refused[0].reason == "unknown"

    replica.decide(explore=1)
    models.delete(database, "shop", with_experience=True)
    with pytest.raises(NotFound):
        replica.decide(explore=1)
    declare_with_versions(database, "shop", [])
    assert (stored_ids(database), replica.summary().decisions.made) == (set(), 0)


def test_a_copy_of_the_registry_goes_on_where_it_was(database, replica, tmp_path):
    declare_with_versions(database, "shop", [0, 1])
    closed = replica.decide()
    replica.end_windows()
    pending = replica.decide(key=b"k", episode="e")
    aliases.point(database, "shop", "production", 2)
    url = sqlite_url(tmp_path / "copy.db")
    copy(database, target := Database(url))
    moved = Replica(target, url)
    assert moved.decide(key=b"k", episode="e") == pending
    last = moved.decide(episode="e")
    assert moved.report((closed, 1), (pending, 1), (last, 2, True)).stored == 2
    moved.end_windows()
    assert [(summary.version, summary.total_reward) for summary, _ in moved.episodes()] == [(1, 0), (1, 3)]
    moved.close()


def test_no_statement_does_more_work_in_a_longer_log(tmp_path, monkeypatch):
    """By SQLite's own count of the instructions that it runs, which a scan of either table would multiply."""
    url, instructions = sqlite_url(tmp_path / "registry.db"), []
    (database := intake.database_at(url)).migrate()
    sa.event.listen(
        database.engine, "connect", lambda driver, _: driver.set_progress_handler(lambda: instructions.append(1), 10)
    )
    declare_with_versions(database, "shop", [0, 1])
    canaries.put(database, "shop", "production", 2, CanaryTerms())
    replica, costs = Replica(database, url), []
    for stored in (10, 2000):
        replica.decide_all([{}] * stored)
        replica.end_windows()
        instructions.clear()
        made = [replica.decide_all([{"episode": "e"}] * 8, key=b"%d %d" % (stored, step))[0] for step in range(2)]
        replica.report((made[1], 0, True))
        so_far = len(instructions)
        with database.write() as connection:
            connection.execute(t.decisions.update().values(made_at=0))
        replica.decide_all([{}] * stored)
        del instructions[so_far:]
        with monkeypatch.context() as patch:
            patch.setattr(closer, "_MOST_DECISIONS", 10)
            replica.close_due()
        experience.delete(database, "shop", "2000-01-01", "2000-01-02")
        assert replica.summary().decisions.pending == stored
        assert canaries.get(database, "shop", "production").episodes > stored
        costs.append(len(instructions))
    replica.close()
    assert 0 < costs[1] < 1.5 * costs[0]
