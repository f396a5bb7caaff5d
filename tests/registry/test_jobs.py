import contextlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from policyserve.errors import Conflict
from policyserve.registry import jobs, leases
from policyserve.registry.leases import Ending, LeaseLost
from policyserve.schema.job_spec import JobSpec
from tests.support.registry import SPACES, begin, submit, version

RESTARTS = 2


def test_a_stale_owner_writes_nothing(database):
    stale = begin(database)
    leases.recover(database, stale, "silent", RESTARTS)
    leases.claim(database, "successor")
    before = jobs.get(database, stale.job)
    for write, *arguments in (
        (leases.renew, {"step": 5}),
        (leases.register, version(5, 1)),
        (leases.point_at_snapshot, {}),
        (leases.end, Ending("succeeded")),
    ):
        with pytest.raises(LeaseLost):
            write(database, stale, *arguments)
    assert jobs.get(database, stale.job) == before


def test_an_owner_that_renews_in_time_keeps_its_job(database):
    lease = begin(database)
    _, heartbeat = leases.held(database)[lease]
    leases.renew(database, lease, {})
    leases.recover(database, lease, "silent", RESTARTS, heartbeat)
    assert jobs.get(database, lease.job).state == "running"


def test_repeating_a_registration_gives_the_same_version(database):
    lease = begin(database)
    assert [leases.register(database, lease, version(step, 1)) for step in (1, 1, 2)] == [1, 1, 2]


def test_an_idempotency_key_gives_one_job_for_one_request(database):
    first, again = (jobs.submit(database, JobSpec(env="A-v0"), 1, "key") for _ in range(2))
    assert first == again
    with pytest.raises(Conflict, match="another request"):
        jobs.submit(database, JobSpec(env="B-v0"), 1, "key")
    with pytest.raises(Conflict, match="limit of 1 jobs"):
        jobs.submit(database, JobSpec(env="B-v0"), 1)


def test_a_trainer_leaves_jobs_that_only_another_can_run(database):
    submit(database)
    assert leases.claim(database, "owner", ["CartPole-v1"]) is None


def test_a_job_that_waits_for_a_gpu_holds_up_no_other_job_and_no_other_trainer(database):
    on_gpu = submit(database, hyperparameters={"device": "cuda"})
    on_cpu = submit(database)
    assert leases.claim(database, "owner", busy_devices={"cuda"}).lease.job == on_cpu
    assert leases.claim(database, "owner", busy_devices={"cuda"}) is None
    assert leases.claim(database, "another", busy_devices={"cuda:1"}).lease.job == on_gpu


def test_a_refused_resume_leaves_a_failed_job_as_it_was_even_after_a_crash(database):
    leases.recover(database, begin(database), "it died", RESTARTS)
    leases.end(database, leases.claim(database, "owner").lease, Ending("failed", "it broke", "line 7"))
    before = jobs.get(database, 1).model_dump()
    jobs.resume(database, 1, 500_000, 1000)
    leases.recover(database, leases.claim(database, "owner").lease, "it died", RESTARTS)
    leases.end(database, leases.claim(database, "owner").lease, Ending("refused", "the source has changed"))
    after = jobs.get(database, 1)
    assert (after.state, after.error, after.traceback, after.restarts) == ("failed", "it broke", "line 7", 1)
    assert after.model_dump() == before | {"resume_refusal": "the source has changed"}
    assert jobs.resume(database, 1, None, 1000).resume_refusal is None


def test_a_job_without_a_snapshot_starts_over_with_no_progress(database):
    lease = begin(database)
    leases.renew(database, lease, {"step": 900, "updates": 80}, [{"step": 1, "updates": 0, "train_seconds": 0}])
    leases.end(database, lease, Ending("failed", "it broke"))
    jobs.resume(database, lease.job, 500, 1000)
    claim = leases.claim(database, "owner")
    leases.start(database, claim.lease, claim.spec, "task", *SPACES)
    job, curve = jobs.metrics(database, lease.job, None, 10)
    assert (job.step, job.updates, job.steps, curve.items) == (0, 0, 500, [])


def expected_after(move, state, owned, restarts):
    """The job state machine, stated apart from the code: the state, whether it has an owner, and its restarts."""
    if move == "stop":
        return {"queued": ("stopped", False, restarts), "running": ("stopping", True, restarts)}.get(state)
    if move == "resume":
        return ("queued", False, 0) if state in ("stopped", "failed") else None
    if move == "claim":
        return ("queued", True, restarts) if state == "queued" else None
    if not owned:
        return None
    if move == "renew":
        return ("running" if state == "queued" else state), True, restarts
    if move in ("succeeded", "failed"):
        return move, False, restarts
    if state == "stopping":
        return "stopped", False, restarts
    if move == "crash":
        return ("failed", False, restarts) if restarts == RESTARTS else ("queued", False, restarts + 1)
    return "queued", False, restarts


MOVES = ["claim"] * 3 + ["renew", "crash"] * 2 + ["stop", "resume", "released", "succeeded", "failed"]


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(MOVES), min_size=8, max_size=25))
def test_any_order_of_moves_follows_the_state_machine(database, moves):
    job, expected = submit(database), ("queued", False, 0)
    lease = leases.Lease(job, 0)
    for move in [*moves, "stop", "released"]:
        with contextlib.suppress(LeaseLost, Conflict):
            match move:
                case "stop":
                    jobs.stop(database, job)
                case "resume":
                    jobs.resume(database, job, None, 1000)
                case "claim":
                    lease = getattr(leases.claim(database, "owner"), "lease", lease)
                case "renew":
                    leases.renew(database, lease, {})
                case "crash":
                    leases.recover(database, lease, "it died", RESTARTS)
                case ending:
                    leases.end(database, lease, Ending(ending))
        expected = expected_after(move, *expected) or expected
        found = jobs.get(database, job)
        assert (found.state, found.owner is not None, found.restarts) == expected
