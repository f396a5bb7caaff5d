"""Filling a registry without training."""

from policyserve.policy.file import Checkpoint, PolicyMetadata
from policyserve.registry import jobs, leases
from policyserve.schema.job_spec import JobSpec
from policyserve.schema.reports import Calibration, Evaluation
from policyserve.schema.spaces import Box, Discrete

SPACES = (Box(shape=[4]), Discrete(n=2))
_METADATA = PolicyMetadata(
    observation_space=SPACES[0], action_space=SPACES[1], gamma=0.99, quantiles=32, requires_mask=False, settled=False
)
_CALIBRATION = Calibration(
    states=1, predicted_mean=1, realised_mean=1, bias=0, coverage_50=0.5, coverage_80=0.8, bootstrapped=False
)


def submit(database, model="m", **fields):
    return jobs.submit(database, JobSpec(env="CartPole-v1", model=model, **fields), most_queued=1000).id


def begin(database, model="m", task="task", spaces=SPACES):
    """The lease of a new job that has started."""
    submit(database, model)
    claim = leases.claim(database, "owner")
    leases.renew(database, claim.lease, {})
    leases.start(database, claim.lease, claim.spec, task, *spaces)
    return claim.lease


def version(step, score=None, policy=b"policy", standard_error=0, standing="contender"):
    scores = dict.fromkeys(("mean_return", "min_return", "max_return"), score)
    evaluation = (
        None
        if score is None
        else Evaluation(**scores, standard_error=standard_error, std_return=0, episodes=10, calibration=_CALIBRATION)
    )
    return Checkpoint(step, policy, _METADATA, b"weights", None, evaluation, None, standing)


def finished(database, scores, model="m", task="task"):
    """The numbers of the versions of a job that had these scores."""
    lease = begin(database, model, task)
    numbers = [leases.register(database, lease, version(step, score)) for step, score in enumerate(scores)]
    leases.end(database, lease, leases.Ending("succeeded"))
    return numbers
