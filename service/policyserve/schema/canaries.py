"""Canaries: a share of an alias's episodes goes to another version, and the two versions' returns are compared."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from policyserve.schema.job_spec import CanaryTerms
from policyserve.schema.responses import Evidence, View
from policyserve.schema.spaces import Count

CanaryState = Literal["running", "promoted", "rejected", "stopped", "replaced"]
"""`rejected` was found worse, `stopped` was ended by hand or by a move of its alias, and `replaced` gave way."""


class CanaryRequest(CanaryTerms):
    model_config = ConfigDict(json_schema_extra={"examples": [{"version": 8, "share": 0.1, "promote": "when_better"}]})

    version: Count


class EvidencePoint(View):
    at: str
    episodes: int
    difference: float | None
    interval: Annotated[list[float], Field(min_length=2, max_length=2)] | None


class Canary(Evidence):
    id: int
    model: str
    alias: str
    share: float
    promote: Literal["never", "when_better"]
    state: CanaryState
    reason: str
    """Where it stands, or why it ended, in a sentence."""
    job: int | None
    """The job that opened it."""
    started_at: str
    ended_at: str | None
    history: list[EvidencePoint]
    """Oldest first: a point whenever the episodes had grown by a twentieth, and the present."""
