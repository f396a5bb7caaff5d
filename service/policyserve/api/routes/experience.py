"""Logged episodes."""

from typing import Annotated, Any

from fastapi import Query, Request
from pydantic import BaseModel

from policyserve.api.live import intake
from policyserve.api.live.intake import LoggedEpisode
from policyserve.api.routes import parameters
from policyserve.api.routes.parameters import Cursor, Limit, ModelName, documented_body
from policyserve.api.service import ServiceDependency
from policyserve.encoding.actions import Choices, action_codec
from policyserve.encoding.masks import MaskCodec
from policyserve.encoding.observations import ObservationCodec, as_written
from policyserve.registry import experience, models
from policyserve.schema.decisions import EpisodeId
from policyserve.schema.responses import EpisodeSummary, Experience, Page, Stored
from policyserve.schema.times import Time

router = parameters.router("/v1/models/{name}/experience", "experience")

Since = Annotated[Time | None, Query(alias="from", description="Episodes that ended at or after this time")]
Until = Annotated[Time | None, Query(alias="to", description="Episodes that ended before this time")]

_EXAMPLE: dict[str, Any] = {
    "episodes": [
        {
            "id": "2027-01-01-a",
            "observations": [[60, 1], [62, 2]],
            "actions": [1],
            "rewards": [-0.5],
            "terminated": False,
        }
    ]
}
_COLUMNS_EXAMPLE = {
    "ids": ["2027-01-01-b", "2027-01-01-c"],
    "steps": [1, 1],
    "terminated": [False, True],
    "observations": {"observation": "AABwQgAAgD8AAHhCAAAAQAAAXEIAAAAAAABYQgAAgL8="},
    "actions": "AQAAAAAAAAAAAAAAAAAAAA==",
    "rewards": "AAAAAAAA4L8AAAAAAAAAwA==",
}


class Deleted(BaseModel):
    deleted: int


@router.post("", openapi_extra=documented_body(intake.ExperiencePost, {"one step": _EXAMPLE}))
async def post_experience(name: ModelName, request: Request, service: ServiceDependency) -> Stored:
    """Stores every episode or none, and answers once they are on disk."""
    return await service.side_work.run(intake.store, service.settings.registry_url, name, await request.body())


@router.post("/columns", openapi_extra=documented_body(intake.ColumnsPost, {"two episodes": _COLUMNS_EXAMPLE}))
async def post_experience_columns(name: ModelName, request: Request, service: ServiceDependency) -> Stored:
    """Like a post of episodes, for many that are laid end to end. Tables are uploaded in this form."""
    return await service.side_work.run(intake.store_columns, service.settings.registry_url, name, await request.body())


@router.get("")
def summarise_experience(
    name: ModelName, service: ServiceDependency, since: Since = None, until: Until = None
) -> Experience:
    """Counts, and realised against predicted returns by version and by day."""
    return experience.summarise(service.database, name, since, until)


@router.get("/episodes")
def list_episodes(
    name: ModelName,
    service: ServiceDependency,
    since: Since = None,
    until: Until = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[EpisodeSummary]:
    return experience.page(service.database, name, since, until, cursor, limit)


@router.delete("/episodes")
def delete_episodes(name: ModelName, service: ServiceDependency, since: Since = None, until: Until = None) -> Deleted:
    """All of the model's episodes, or those within the times."""
    return Deleted(deleted=experience.delete(service.database, name, since, until))


@router.get("/episodes/{id:path}")
def download_episode(name: ModelName, id: EpisodeId, service: ServiceDependency) -> LoggedEpisode:
    """In the form in which it can be posted."""
    model = models.get(service.database, name)
    summary, episode = experience.get(service.database, name, id)
    codec, actions, masks = ObservationCodec(model.observation_space), action_codec(model.action_space), None
    if episode.masks is not None and isinstance(actions, Choices):
        masks = MaskCodec(actions, model.mask_layout).to_flat(episode.masks).tolist()
    return LoggedEpisode(
        observations=codec.to_json(episode.observations),
        actions=as_written(episode.actions),
        rewards=episode.rewards.tolist(),
        action_masks=masks,
        probabilities=None if episode.probabilities is None else episode.probabilities.tolist(),
        **summary.model_dump(exclude={"steps", "total_reward"}),
    )


@router.delete("/episodes/{id:path}", status_code=204)
def delete_episode(name: ModelName, id: EpisodeId, service: ServiceDependency) -> None:
    experience.delete_one(service.database, name, id)
