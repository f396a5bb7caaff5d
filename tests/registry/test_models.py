from concurrent.futures import ThreadPoolExecutor

import pytest

from policyserve.errors import Conflict, NotFound
from policyserve.registry import aliases, jobs, leases, models, versions
from policyserve.schema.spaces import Box, Discrete
from tests.support.registry import SPACES, begin, finished, submit, version


def serving(database):
    return models.get(database, "m").serving_version


def test_sixteen_registrations_at_once_under_a_new_name(database):
    for _ in range(16):
        submit(database)

    def register(_):
        claim = leases.claim(database, "owner")
        leases.start(database, claim.lease, claim.spec, "task", *SPACES)
        return claim.lease.job, leases.register(database, claim.lease, version(0, 1))

    with ThreadPoolExecutor(16) as pool:
        claimed, numbers = zip(*pool.map(register, range(16)), strict=True)
    assert sorted(claimed) == sorted(numbers) == list(range(1, 17))


def test_best_is_the_later_of_the_highest_within_the_newest_task(database):
    finished(database, [5, 9, 9, 7, None])
    assert (serving(database), versions.get(database, "m", "latest").version) == (3, 5)
    finished(database, [2, 1], task="another reward")
    assert serving(database) == 6


def test_each_job_is_represented_by_its_winner_and_jobs_compete_by_what_is_sure(database):
    lease = begin(database)
    for step, score in enumerate((0.7, 0.85)):
        leases.register(database, lease, version(step, score, standard_error=0.04))
    assert serving(database) == 2
    leases.register(database, lease, version(2, 0.8, standard_error=0.01, standing="winner"))
    leases.end(database, lease, leases.Ending("succeeded"))
    leases.register(database, begin(database), version(0, 0.84, standard_error=0.04))
    assert (serving(database), jobs.get(database, 1).best_return_standard_error) == (3, 0.01)
    versions.delete(database, "m", "3")
    assert serving(database) == 2


def test_a_version_that_was_never_evaluated_is_served_only_when_asked_for(database):
    finished(database, [None])
    with pytest.raises(Conflict, match="m@latest"):
        versions.read_file(database, "m", None, "policy")


def test_once_promoted_the_bare_name_means_production_alone(database):
    finished(database, [1, 2])
    aliases.point(database, "m", "staging", 1)
    assert serving(database) == 2
    aliases.point(database, "m", "production", 1)
    finished(database, [3])
    assert serving(database) == 1
    aliases.delete(database, "m", "production")
    assert serving(database) is None


def test_rollback_undoes_moves_one_by_one_and_is_safe_to_retry(database):
    finished(database, [1, 2, 3])
    for number in (1, 2, 3, 3):
        aliases.point(database, "m", "production", number)
    assert aliases.roll_back(database, "m", "production", 3).version == 2
    with pytest.raises(Conflict, match="at version 2, not at 3"):
        aliases.roll_back(database, "m", "production", 3)
    history = aliases.roll_back(database, "m", "production", 2).history
    assert [(move.action, move.version) for move in history[:3]] == [("rollback", 1), ("rollback", 2), ("set", 3)]
    assert aliases.roll_back(database, "m", "production", 1).version == serving(database) == 3
    with pytest.raises(Conflict, match="no earlier version"):
        aliases.roll_back(database, "m", "production", 3)


def test_a_move_is_refused_where_it_would_not_be_the_one_that_the_caller_saw(database):
    finished(database, [1, 2, 3])
    for stale in (None, 2):
        with pytest.raises(Conflict, match="would replace version 3"):
            aliases.point(database, "m", "production", 1, believed=[stale])
    for _ in range(2):
        assert aliases.point(database, "m", "production", 1, believed=[3]).previous_version == 3
    with pytest.raises(Conflict, match="would go back to 3, not 2"):
        aliases.roll_back(database, "m", "production", 1, to_version=2)


def test_what_an_alias_or_a_live_job_needs_cannot_be_deleted(database):
    finished(database, [1, 2, 3, 4])
    aliases.point(database, "m", "production", 1)
    aliases.point(database, "m", "production", 2)
    job = submit(database, "other", init_from="m@3")
    for number, words in ((1, "roll back"), (2, "points at"), (3, f"job {job} needs")):
        with pytest.raises(Conflict, match=words):
            versions.delete(database, "m", str(number))
    versions.delete(database, "m", "best")
    assert models.get(database, "m").best_version == 3
    with pytest.raises(Conflict, match="alias production"):
        models.delete(database, "m", False)
    aliases.delete(database, "m", "production")
    with pytest.raises(Conflict, match=f"job {job} needs"):
        models.delete(database, "m", False)
    jobs.stop(database, job)
    models.delete(database, "m", False)
    with pytest.raises(NotFound):
        models.get(database, "m")
    assert (finished(database, [1]), serving(database)) == ([5], 5)


def test_a_name_is_bound_to_its_spaces(database):
    finished(database, [1])
    with pytest.raises(Conflict, match="another action_space"):
        begin(database, spaces=(Box(shape=[4]), Discrete(n=3)))


def test_a_job_that_fails_with_nothing_leaves_no_model(database):
    leases.end(database, begin(database), leases.Ending("failed", "a NUL \0 and a lone \ud800"))
    assert models.page(database, None, 10).items == []
    assert jobs.get(database, 1).error == "a NUL  and a lone ?"


def test_pages_cover_a_list_once(database):
    finished(database, range(5))
    first = versions.page(database, "m", None, None, 3, descending=True)
    second = versions.page(database, "m", None, int(first.next), 3, descending=True)
    assert ([item.version for item in first.items + second.items], second.next) == ([5, 4, 3, 2, 1], None)
