"""Models, their versions and their aliases."""

import asyncio
import math
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response
from pydantic import ConfigDict, Field, model_validator

from policyserve.api.routes import parameters
from policyserve.api.routes.parameters import LARGEST_ID, AliasName, Limit, ModelName, Selector
from policyserve.api.service import ServiceDependency
from policyserve.encoding.actions import action_codec
from policyserve.encoding.episodes import Episode
from policyserve.encoding.masks import find_observed_mask
from policyserve.encoding.observations import ObservationCodec
from policyserve.policy.calibration import episode_rows
from policyserve.policy.importing import import_policy
from policyserve.registry import aliases, experience, models, versions
from policyserve.schema.decisions import DEFAULT_WINDOW_SECONDS, Reward, WindowSeconds
from policyserve.schema.job_spec import Name
from policyserve.schema.labels import Spaces
from policyserve.schema.refusals import DESCRIPTION_PATTERN, NAME_PATTERN
from policyserve.schema.responses import Alias, EpisodeStep, Model, Page, Version
from policyserve.schema.spaces import LARGEST_COUNT, MOST_VALUES, Count, LabelList, Space, Value

router = parameters.router("/v1/models", "models")
_FILE = {"type": "string", "format": "binary"}


def _stated_size(description: Any) -> int:
    if isinstance(description, list):
        return sum(map(_stated_size, description))
    if not isinstance(description, dict):
        return 0
    shapes = [shape for key in ("shape", "n") if isinstance(shape := description.get(key), list)]
    own = sum(math.prod(abs(size) for size in shape[:8] if isinstance(size, int)) for shape in shapes)
    return own + _stated_size(list(description.values()))


class _Rewards(Value):
    reward_window_seconds: WindowSeconds = DEFAULT_WINDOW_SECONDS
    """How long a decision waits for its outcome. A change applies to pending decisions too."""
    default_reward: Reward = 0
    """The reward of a decision that gets none within the window."""


class Declaration(_Rewards):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "name": "boiler",
                    "observation_space": {"type": "box", "low": [0, None], "high": [120, None]},
                    "action_space": {"type": "discrete", "n": 3},
                }
            ]
        }
    )

    name: Name
    observation_space: Space
    action_space: Space

    @model_validator(mode="before")
    @classmethod
    def _refuse_before_spreading(cls, body: Any) -> Any:
        """A few bytes can state many large shapes, and validating a Box spreads its bounds over the shape."""
        if _stated_size(body) > MOST_VALUES:
            raise ValueError(f"the spaces hold more than {MOST_VALUES:,} values")
        return body


class ModelChange(_Rewards):
    """What is left out stays as it is, and null removes a description or a part's labels."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "description": "Keeps the water hot",
                    "labels": {"observation": ["temperature", "demand"], "action": ["off", "low", "high"]},
                }
            ]
        }
    )

    description: Annotated[str, Field(max_length=2000, pattern=DESCRIPTION_PATTERN)] | None = None
    labels: dict[str, LabelList | None] = Field(default_factory=dict)
    """By part: `action`, `observation`, or `observation.KEY` within a Dict or a Tuple.

    A Discrete takes a text for each value, and any other space a name for each element.
    """


class Promotion(Value):
    version: Count
    from_version: Count | None = None
    """If given, the move is made only while this version is served. Null stands for none."""


class Rollback(Value):
    from_version: Count
    """Where the caller believes the alias to be. It makes a retry safe."""
    to_version: Count | None = None
    """If given, the rollback is made only if it leads here."""


@router.get("")
def list_models(
    service: ServiceDependency, cursor: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None, limit: Limit = 100
) -> Page[Model]:
    return models.page(service.database, cursor, limit)


@router.post("", status_code=201, responses={200: {"model": Model, "description": "It existed, with these spaces"}})
def declare_model(body: Declaration, service: ServiceDependency, response: Response) -> Model:
    """Create a model from its spaces alone, to post experience to or to make decisions with."""
    observations = ObservationCodec(body.observation_space)
    observations.require_trainable(service.settings.max_observation_values)
    find_observed_mask(observations, action_codec(body.action_space))
    rewards = body.model_dump(include=set(_Rewards.model_fields), exclude_unset=True)
    if not models.declare(service.database, body.name, body.observation_space, body.action_space, **rewards):
        response.status_code = 200
    return models.get(service.database, body.name)


@router.get("/{name}")
def get_model(name: ModelName, service: ServiceDependency) -> Model:
    model = models.get(service.database, name)
    service.policies.refresh()
    return model


@router.patch("/{name}")
def describe_model(name: ModelName, body: ModelChange, service: ServiceDependency) -> Model:
    """Set the description, labels and reward settings. They apply to every version, and change no file or hash."""
    models.describe(service.database, name, body.labels, **body.model_dump(exclude={"labels"}, exclude_unset=True))
    service.follow_own_change()
    return models.get(service.database, name)


@router.delete("/{name}", status_code=204)
def delete_model(name: ModelName, service: ServiceDependency, delete_experience: bool = False) -> None:
    if delete_experience:
        # In one transaction, a long log would hold up the decisions of every other model.
        models.require_deletable(service.database, name)
        experience.delete(service.database, name, None, None)
    models.delete(service.database, name, delete_experience)
    service.follow_own_change()


@router.get("/{name}/versions")
def list_versions(
    name: ModelName,
    service: ServiceDependency,
    job: Annotated[int | None, Query(ge=0, le=LARGEST_ID)] = None,
    order: Literal["oldest", "newest"] = "oldest",
    cursor: Annotated[int | None, Query(ge=0, le=LARGEST_COUNT)] = None,
    limit: Limit = 100,
) -> Page[Version]:
    page = versions.page(service.database, name, job, cursor, limit, descending=order == "newest")
    service.policies.refresh()
    return page


@router.post(
    "/{name}/versions",
    status_code=201,
    responses={200: {"model": Version, "description": "The same file had been imported already"}},
    openapi_extra={"requestBody": {"required": True, "content": {"application/octet-stream": {"schema": _FILE}}}},
)
async def import_version(name: ModelName, request: Request, service: ServiceDependency, response: Response) -> Version:
    """Register a policy that was trained elsewhere. The body is an ONNX file that maps `observation` to `action`."""

    def check_and_add(uploaded: bytes) -> tuple[Version, bool]:
        model = models.get(service.database, name)
        file, metadata = import_policy(uploaded, *Spaces(model.observation_space, model.action_space).unlabelled())
        added = versions.add_imported(service.database, model, file, metadata)
        service.follow_own_change()
        return added

    async with service.importing:
        version, is_new = await asyncio.to_thread(check_and_add, await request.body())
    response.status_code = 201 if is_new else 200
    return version


@router.get("/{name}/versions/{n}")
def get_version(name: ModelName, n: Selector, service: ServiceDependency) -> Version:
    version = versions.get(service.database, name, n)
    service.policies.refresh()
    return version


@router.delete("/{name}/versions/{n}", status_code=204)
def delete_version(name: ModelName, n: Selector, service: ServiceDependency) -> None:
    versions.delete(service.database, name, n)
    service.follow_own_change()


@router.get(
    "/{name}/versions/{n}/policy.onnx",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
def download_policy(name: ModelName, n: Selector, service: ServiceDependency) -> Response:
    """The very file that is served."""
    number, file = versions.read_file(service.database, name, n, "policy")
    headers = {"content-disposition": f'attachment; filename="{name}-{number}.onnx"'}
    return Response(file, media_type="application/octet-stream", headers=headers)


@router.get("/{name}/versions/{n}/episode")
def get_episode(name: ModelName, n: Selector, service: ServiceDependency) -> Page[EpisodeStep]:
    """One evaluation episode as flat rows, each with the predicted and the realised discounted return."""
    number, packed = versions.read_file(service.database, name, n, "episode")
    rows = episode_rows(service.policies.load(f"{name}@{number}").policy, Episode.unpack(packed))
    return Page[EpisodeStep].model_validate({"items": rows})


@router.get("/{name}/aliases/{alias}")
def get_alias(name: ModelName, alias: AliasName, service: ServiceDependency) -> Alias:
    return aliases.get(service.database, name, alias)


@router.put("/{name}/aliases/{alias}")
def set_alias(name: ModelName, alias: AliasName, body: Promotion, service: ServiceDependency) -> Alias:
    """The version is loaded first, so one that cannot be served is refused."""
    aliases.require_settable(alias)
    service.policies.require_sound(name, body.version)
    believed = [body.from_version] if "from_version" in body.model_fields_set else []
    moved = aliases.point(service.database, name, alias, body.version, believed)
    service.follow_own_change()
    return moved


@router.post("/{name}/aliases/{alias}/rollback")
def roll_back_alias(name: ModelName, alias: AliasName, body: Rollback, service: ServiceDependency) -> Alias:
    """Undo the last move."""
    now = aliases.get(service.database, name, alias)
    if now.version == body.from_version and now.previous_version is not None:
        service.policies.require_sound(name, now.previous_version)
    moved = aliases.roll_back(service.database, name, alias, body.from_version, body.to_version)
    service.follow_own_change()
    return moved


@router.delete("/{name}/aliases/{alias}", status_code=204)
def delete_alias(name: ModelName, alias: AliasName, service: ServiceDependency) -> None:
    aliases.delete(service.database, name, alias)
    service.follow_own_change()
