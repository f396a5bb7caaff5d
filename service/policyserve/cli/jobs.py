"""Commands for jobs."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from policyserve.cli import verdicts
from policyserve.cli.canaries import Promote
from policyserve.cli.common import (
    AsJson,
    Since,
    Until,
    Url,
    application,
    cell,
    connect,
    parse_pairs,
    print_json,
    print_table,
    printable,
    with_error,
)

if TYPE_CHECKING:
    from policyserve.client.jobs import JobHandle

commands = application()

NoWait = Annotated[bool, typer.Option("--no-wait", help="Return at once, and leave the job to the service.")]
Steps = Annotated[int | None, typer.Option(help="The total of environment steps, or of updates from experience.")]
EnvironmentSteps = Annotated[
    int | None, typer.Option(help="The most calls to the environment's step, for any purpose. [default: 3 x steps]")
]
_INTERRUPTED = 130


def _show(job: JobHandle, as_json: bool) -> None:
    if as_json:
        print_json(job)
        return
    verb = "has" if job.state in ("succeeded", "failed") else "is"
    print(f"Job {job.id} {verb} {job.activity}, at step {job.step:,} of {job.steps:,}.")
    if job.environment_steps and job.max_environment_steps:
        print(f"It has used {job.environment_steps:,} of at most {job.max_environment_steps:,} environment steps.")
    if job.best_version is not None:
        tested = "" if job.test_return is None else f", and {with_error(job, 'test_return')} in a test on new seeds"
        score = with_error(job, "best_return")
        print(f"Its best version is {job.model}@{job.best_version}, with a return of {score}{tested}.")
    if job.source == "experience" and (last := job.last_version()) and (verdict := verdicts.in_words(last)):
        print(verdict)
    if job.canary_result:
        print(printable(job.canary_result))
    if job.state == "succeeded" and job.target_return is not None and not job.target_reached:
        print(f"It used its steps without confirming the target of {cell(job.target_return)}.")


def _follow(job: JobHandle, wait: bool, as_json: bool, wanted: tuple[str, ...]) -> None:
    from policyserve.client.jobs import JobFailed

    try:
        if wait:
            job.wait()
    except KeyboardInterrupt:
        print(f"\nJob {job.id} goes on in the service. To stop it, run: policyserve stop {job.id}", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None
    except JobFailed:
        pass
    _show(job, as_json)
    if cause := job.resume_refusal or job.error:
        print(f"Error: {printable(cause)}", file=sys.stderr)
    if wait and job.state not in wanted:
        raise typer.Exit(1)


@commands.command()
def train(
    env: Annotated[str | None, typer.Argument(help="An environment id, such as CartPole-v1.")] = None,
    model: Annotated[str | None, typer.Option(help="[default: the id in lower case]")] = None,
    source: Annotated[
        str | None, typer.Option(help="environment, or experience to learn from the model's log.")
    ] = None,
    since: Since = None,
    until: Until = None,
    algorithm: Annotated[str | None, typer.Option(help="qrdqn or ddpg. [default: by the actions]")] = None,
    preset: Annotated[str | None, typer.Option(help="default or paper.")] = None,
    steps: Steps = None,
    max_environment_steps: EnvironmentSteps = None,
    time_limit: Annotated[
        str | None, typer.Option(help="ends or cuts. [default: ends if the observation has a clock]")
    ] = None,
    target_return: Annotated[float | None, typer.Option(help="End once this is met and confirmed.")] = None,
    history: Annotated[
        int | None, typer.Option(help="How many recent observations the policy sees. [default: 1]")
    ] = None,
    seed: int | None = None,
    init_from: Annotated[str | None, typer.Option(metavar="REF", help="Start from this version's weights.")] = None,
    hyperparameter: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A hyperparameter.")
    ] = None,
    env_kwarg: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="An argument of the environment.")
    ] = None,
    evaluation: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="every, episodes or max_steps.")
    ] = None,
    canary: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Try the result on this share of production's decisions.")
    ] = None,
    promote: Promote = None,
    no_wait: NoWait = False,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Start a job and follow it. Exits with 0 only if it succeeds."""
    if promote and canary is None:
        raise typer.BadParameter("--promote applies to a canary, so give --canary SHARE too")
    job = connect(url).train(
        env,
        model=model,
        source=source,
        experience=None if since is None and until is None else {"from": since, "to": until},
        algorithm=algorithm,
        preset=preset,
        steps=steps,
        max_environment_steps=max_environment_steps,
        time_limit=time_limit,
        target_return=target_return,
        history=history,
        seed=seed,
        init_from=init_from,
        hyperparameters=parse_pairs(hyperparameter),
        env_kwargs=parse_pairs(env_kwarg),
        evaluation=parse_pairs(evaluation),
        canary=None if canary is None else {"share": canary, "promote": promote or "never"},
    )
    print(f"Started job {job.id}, for the model {job.model}.", file=sys.stderr)
    _follow(job, not no_wait, as_json, ("succeeded",))


@commands.command()
def jobs(
    job: Annotated[int | None, typer.Argument(help="Show this job alone, with its error.")] = None,
    state: str | None = None,
    model: str | None = None,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    if job is not None:
        found = connect(url).job(job)
        _show(found, as_json)
        if found.error and not as_json:
            print(printable(f"{found.traceback or ''}Error: {found.error}"))
        return
    listed = connect(url).jobs(state, model, limit)
    if as_json:
        print_json(listed)
        return
    columns = ("id", "state", "model", "step", "steps", "best_version", "best_return", "test_return", "phase")
    rows = [[with_error(job, name) for name in columns] for job in listed]
    print_table(columns, rows, "No jobs. Try: policyserve train CartPole-v1")


@commands.command()
def stop(job: int, no_wait: NoWait = False, url: Url = None, as_json: AsJson = False) -> None:
    """Stop a job, keeping a version and a snapshot."""
    _follow(connect(url).job(job).stop(), not no_wait, as_json, ("stopped", "succeeded"))


@commands.command()
def resume(
    job: int,
    steps: Steps = None,
    max_environment_steps: EnvironmentSteps = None,
    no_wait: NoWait = False,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Continue a job from its snapshot, and follow it."""
    _follow(connect(url).job(job).resume(steps, max_environment_steps), not no_wait, as_json, ("succeeded",))
