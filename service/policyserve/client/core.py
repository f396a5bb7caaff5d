"""The client's entry point."""

import itertools
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel

from policyserve.client.jobs import JobHandle
from policyserve.client.outcomes import post_outcomes
from policyserve.client.pictures import PictureWriter, may_hold_picture
from policyserve.client.policies import RemotePolicy
from policyserve.client.recorder import Recorder
from policyserve.client.tables.columns import Columns, is_table, listed
from policyserve.client.transport import Transport, segment, to_json
from policyserve.client.uploads import post_episodes, read_episodes
from policyserve.errors import Conflict, InvalidInput, NotFound
from policyserve.schema.canaries import Canary
from policyserve.schema.decisions import Decision, Recorded
from policyserve.schema.gymnasium_spaces import describe_space, is_gymnasium_space
from policyserve.schema.labels import Spaces
from policyserve.schema.responses import Alias, Experience, Model, Stored, Version

if TYPE_CHECKING:
    from policyserve.client.local import LocalPolicy


def _model_path(reference: str) -> str:
    return f"/v1/models/{segment(reference.partition('@')[0])}"


def _alias_path(name: str, alias: str) -> str:
    return f"{_model_path(name)}/aliases/{segment(alias)}"


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _space_as_json(space: Any, name: str) -> Any:
    described = describe_space(space, name) if is_gymnasium_space(space) else space
    return described.model_dump() if isinstance(described, BaseModel) else described


class Client:
    """`url` and `token` default to POLICYSERVE_URL and POLICYSERVE_TOKEN. Errors are those of `policyserve.errors`."""

    def __init__(self, url: str | None = None, token: str | None = None, timeout: float = 60) -> None:
        self._transport = Transport(url, token, timeout)
        self._call = self._transport.call
        self._picture_writers: dict[str, PictureWriter] = {}

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def environments(self) -> list[str]:
        return list(self._transport.items("/v1/environments"))

    def train(self, env: str | None = None, **fields: Any) -> JobHandle:
        """Start a job. `fields` are those of POST /v1/jobs, such as `steps`, `seed` and `hyperparameters`."""
        body = to_json(_given(env=env, **fields))
        reply = self._transport.send("POST", "/v1/jobs", body, headers={"idempotency-key": uuid.uuid4().hex})
        return JobHandle.attach(self._transport, reply.json())

    def job(self, job: int) -> JobHandle:
        return JobHandle.attach(self._transport, self._call("GET", f"/v1/jobs/{segment(job)}"))

    def jobs(self, state: str | None = None, model: str | None = None, limit: int | None = None) -> list[JobHandle]:
        """Newest first."""
        items = self._transport.items("/v1/jobs", state=state, model=model, limit=min(limit or 1000, 1000))
        return [JobHandle.attach(self._transport, item) for item in itertools.islice(items, limit)]

    def models(self) -> list[Model]:
        return [Model.model_validate(item) for item in self._transport.items("/v1/models")]

    def model(self, name: str) -> Model:
        return Model.model_validate(self._call("GET", _model_path(name)))

    def declare(self, name: str, observation_space: Any, action_space: Any, **fields: Any) -> Model:
        """Create a model from its spaces alone, given as Gymnasium's, as the API's JSON or as another model's.

        `fields` are the others of POST /v1/models: `reward_window_seconds` and `default_reward`.
        """
        spaces = {"observation_space": observation_space, "action_space": action_space}
        plain = {name: _space_as_json(space, name) for name, space in spaces.items()}
        return Model.model_validate(self._call("POST", "/v1/models", _given(name=name, **plain, **fields)))

    def describe(self, name: str, **changes: Any) -> Model:
        """`changes` are any of `description`, `labels`, `reward_window_seconds` and `default_reward`."""
        return Model.model_validate(self._call("PATCH", _model_path(name), changes))

    def delete_model(self, name: str, delete_experience: bool = False) -> None:
        self._call("DELETE", f"/v1/models/{segment(name)}", delete_experience=delete_experience)

    def versions(self, name: str, job: int | None = None) -> list[Version]:
        """Oldest first."""
        items = self._transport.items(f"{_model_path(name)}/versions", job=job, limit=1000)
        return [Version.model_validate(item) for item in items]

    def version(self, reference: str) -> Version:
        name, _, selector = reference.partition("@")
        if not (chosen := selector or self.model(name).serving_version):
            raise Conflict(f"the bare name {name} serves no version yet: ask for {name}@latest, or promote one")
        return Version.model_validate(self._call("GET", f"{_model_path(name)}/versions/{segment(chosen)}"))

    def promote(self, name: str, version: int | str = "best", alias: str = "production") -> Alias:
        body = {"version": self.version(f"{name}@{version}").version}
        return Alias.model_validate(self._call("PUT", _alias_path(name, alias), body))

    def rollback(self, name: str, alias: str = "production", from_version: int | None = None) -> Alias:
        """Undo the alias's last move. Give `from_version` where the call may be repeated."""
        body = {"from_version": from_version or self.version(f"{name}@{alias}").version}
        return Alias.model_validate(self._call("POST", f"{_alias_path(name, alias)}/rollback", body))

    def import_policy(self, name: str, file: str | os.PathLike[str]) -> Version:
        """Register an ONNX file that was trained elsewhere as a version of a declared model."""
        headers = {"content-type": "application/octet-stream"}
        reply = self._transport.send("POST", f"{_model_path(name)}/versions", Path(file).read_bytes(), headers=headers)
        return Version.model_validate_json(reply.content)

    def start_canary(
        self,
        name: str,
        version: int | str = "latest",
        *,
        share: float | None = None,
        promote: str | None = None,
        alias: str = "production",
    ) -> Canary:
        """Give this version a share of the alias's episodes of decisions. `promote` is `never` or `when_better`."""
        body = _given(version=self.version(f"{name}@{version}").version, share=share, promote=promote)
        return Canary.model_validate(self._call("PUT", f"{_alias_path(name, alias)}/canary", body))

    def canary(self, name: str, alias: str = "production") -> Canary:
        """The alias's newest, whether it is running or has ended."""
        return Canary.model_validate(self._call("GET", f"{_alias_path(name, alias)}/canary"))

    def canaries(self, name: str) -> list[Canary]:
        """Newest first."""
        return [Canary.model_validate(item) for item in self._transport.items(f"{_model_path(name)}/canaries")]

    def end_canary(self, name: str, alias: str = "production") -> Canary:
        self._call("DELETE", f"{_alias_path(name, alias)}/canary")
        return self.canary(name, alias)

    def decide(
        self,
        reference: str,
        observation: Any,
        *,
        episode: str | None = None,
        explore: float | None = None,
        action_mask: Any = None,
        risk: float | None = None,
        action: Any = None,
        probability: float | None = None,
        memory: str | EllipsisType | None = ...,
        idempotency_key: str | None = None,
    ) -> Decision:
        """Choose an action, or record your own, and have it stored to await its reward.

        It is tried once, so that a caller with a visitor waiting can fall back at once. A repeat with the same
        `idempotency_key` gets the same decision. A version with `history` needs `memory`: None at an episode's first
        step, and then that of the last decision.
        """
        body = _given(
            observation=self._with_pngs(reference, observation),
            episode=episode,
            explore=explore,
            action_mask=action_mask,
            risk=risk and {"alpha": risk},
            action=action,
            probability=probability,
        )
        if memory is not ...:
            body["memory"] = memory
        path = f"/v1/models/{segment(reference)}/decisions"
        headers = {} if idempotency_key is None else {"idempotency-key": idempotency_key.encode()}
        return Decision.model_validate_json(self._transport.send("POST", path, to_json(body), headers=headers).content)

    def _with_pngs(self, reference: str, observation: Any) -> Any:
        """The model's space is asked for once, and only where an observation may hold a picture."""
        if not may_hold_picture(observation):
            return observation
        if reference not in self._picture_writers:
            self._picture_writers[reference] = self.policy(reference).pictures
        return self._picture_writers[reference].written(observation)

    def post_outcome(self, name: str, decision: str, reward: float | None = None, terminated: bool = False) -> Recorded:
        """Raises NotFound for an unknown decision, and Conflict if its window has ended."""
        recorded = self.post_outcomes(name, [_given(decision=decision, reward=reward, terminated=bool(terminated))])
        for refusal in recorded.refused:
            raise (NotFound if refusal.reason == "unknown" else Conflict)(refusal.detail)
        return recorded

    def post_outcomes(self, name: str, outcomes: Iterable[dict[str, Any]]) -> Recorded:
        """Each has a `decision`, and a `reward` or `terminated` or both. Look at the result's `refused`."""
        return post_outcomes(self._transport, name.partition("@")[0], outcomes)

    def policy(self, reference: str) -> RemotePolicy:
        model = self.model(reference)
        return RemotePolicy(self._transport, reference, model.observation_space, model.action_space)

    def download(self, reference: str, file: str | os.PathLike[str] | None = None) -> LocalPolicy:
        """The served file, ready to run in this process. It is also saved if `file` is given."""
        from policyserve.client.local import LocalPolicy

        number = self.version(reference).version
        content = self._transport.send("GET", f"{_model_path(reference)}/versions/{number}/policy.onnx").content
        model = self.model(reference)
        policy = LocalPolicy(content, number, Spaces(model.observation_space, model.action_space).labels)
        if file is not None:
            Path(file).write_bytes(content)
        return policy

    def recorder(self, reference: str) -> Recorder:
        """Acts through this reference, and logs to its model."""
        return Recorder(self._transport, reference.partition("@")[0], self.policy(reference))

    def post_experience(self, name: str, episodes: Iterable[dict[str, Any]]) -> Stored:
        """Many episodes go in several posts. After an error, mend the episode and send them all again."""
        named = ((f"episode {index}", to_json(episode)) for index, episode in enumerate(episodes))
        return post_episodes(self._transport, name, named)

    def upload_experience(
        self,
        name: str,
        file: Any,
        on_read: Callable[[int], None] = lambda _: None,
        *,
        observation: str | Sequence[str] = (),
        action: str | Sequence[str] = (),
        reward: str | None = None,
        episode: str | None = None,
        one_step: bool = False,
        one_episode: bool = False,
        time: str | None = None,
        terminated: str | None = None,
        probability: str | None = None,
        continuous: bool = False,
        on_note: Callable[[str], None] = lambda note: print(note, file=sys.stderr),
    ) -> Stored:
        """Post a table, whose columns the keywords name, or else a file of episodes as JSON Lines or a JSON array.

        A table is a CSV, TSV or Parquet file, or a pandas or polars data frame. It declares a model that does not
        exist. `on_note` hears of that and of rows that were left out, and `on_read` of each further part of a file.
        """
        columns = Columns(
            observation=listed(observation),
            action=listed(action),
            reward=reward,
            episode=episode,
            one_step=one_step,
            one_episode=one_episode,
            time=time,
            terminated=terminated,
            probability=probability,
            continuous=continuous,
        )
        if columns != Columns() or is_table(file):
            from policyserve.client.tables.upload import upload_table

            return upload_table(self._transport, name, file, columns.checked(), on_read, on_note)
        self.model(name)
        posted = post_episodes(self._transport, name, read_episodes(Path(file), on_read))
        if not posted.stored + posted.duplicates:
            raise InvalidInput(f"{file} is empty: expected one episode on each line")
        return posted

    def experience(self, name: str, since: str | None = None, until: str | None = None) -> Experience:
        times = {"from": since, "to": until}
        return Experience.model_validate(self._call("GET", f"{_model_path(name)}/experience", **times))
