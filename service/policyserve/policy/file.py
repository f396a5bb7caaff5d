"""A policy file, loaded and ready to run."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
import orjson
from onnx.utils import Extractor
from pydantic import Field

from policyserve.encoding.actions import Choices, action_codec
from policyserve.encoding.episodes import Deadline
from policyserve.encoding.history import History
from policyserve.encoding.masks import MaskCodec, find_observed_mask
from policyserve.encoding.observations import Feeds, ObservationCodec
from policyserve.errors import Conflict
from policyserve.policy.halves import CANDIDATE, Halves
from policyserve.policy.runtime import open_session
from policyserve.schema.labels import Labels, Spaces
from policyserve.schema.reports import Estimate, Evaluation, Standing
from policyserve.schema.spaces import Array, MaskLayout, Space, Value

FORMAT = 2
METADATA_KEY = "policyserve"


class PolicyMetadata(Value):
    """What a policy file says about itself. Nothing here depends on when, or under what name, it was trained."""

    format: int = FORMAT
    observation_space: Space
    action_space: Space
    gamma: float
    quantiles: int
    """0 for a scalar critic."""
    requires_mask: bool
    settled: bool
    mask_layout: MaskLayout = "combinations"
    observes_mask: bool = False
    """Whether the policy keeps to the mask in `observation["action_mask"]`."""
    deadline: Deadline | None = None
    history: int = 1
    requires_memory: bool = False
    flags: list[Literal["supported", "familiar"]] = Field(default_factory=list)
    """The file's outputs that say when its figures are guesses."""
    imported: bool = False
    """It was trained elsewhere, and gives nothing but `action`."""


@dataclass(frozen=True)
class Checkpoint:
    """A version that a job hands to the registry."""

    step: int
    file: bytes
    metadata: PolicyMetadata
    weights: bytes
    episode: bytes | None
    evaluation: Evaluation | None
    estimate: Estimate | None
    standing: Standing = "contender"


class Prediction(NamedTuple):
    """`heads` is the number of discrete actions, or 1 for the one continuous action that was judged."""

    action: Array
    """(batch, *shape)"""
    mean: Array
    """(batch, heads)"""
    quantiles: Array
    """(batch, heads, N), sorted"""
    supported: Array | None
    """(batch, heads): whether the data held enough of each action there. None where the version cannot tell."""
    familiar: Array | None
    """(batch,): whether the observation lies near any that the version learned from. None likewise."""

    def rows(self, start: int, stop: int) -> Prediction:
        supported, familiar = (None if flags is None else flags[start:stop] for flags in self[3:])
        return Prediction(
            self.action[start:stop], self.mean[start:stop], self.quantiles[start:stop], supported, familiar
        )


class Signature:
    """What a policy takes and gives: all that is needed to validate a query."""

    def __init__(self, metadata: PolicyMetadata) -> None:
        self.metadata = metadata
        self.observations = ObservationCodec(metadata.observation_space)
        self.actions = action_codec(metadata.action_space)
        self.history = History(self.observations, self.actions, metadata.history)
        self.heads = self.actions.count if isinstance(self.actions, Choices) else 1
        self.masks = MaskCodec(self.actions, metadata.mask_layout) if isinstance(self.actions, Choices) else None
        self.observed_mask = find_observed_mask(self.observations, self.actions) if metadata.observes_mask else None

    def labelled(self, labels: Labels) -> Signature:
        """One that also takes a model's labels, which a policy file does not hold."""
        if not labels:
            return self
        observations, actions = Spaces(self.metadata.observation_space, self.metadata.action_space).labelled(labels)
        return Signature(self.metadata.model_copy(update={"observation_space": observations, "action_space": actions}))


class Policy(Signature):
    def __init__(self, file: bytes) -> None:
        self.size = len(file)
        self._file_or_session: Any = file
        try:
            model = onnx.load_from_string(file)
            described = next(entry.value for entry in model.metadata_props if entry.key == METADATA_KEY)
            described_format = orjson.loads(described)["format"]
            if described_format > FORMAT:
                raise Conflict(f"the policy file has format {described_format}: upgrade policyserve to read it")
            super().__init__(PolicyMetadata.model_validate_json(described))
            # ONNX Runtime runs a whole graph whichever output is asked for, so acting gets a graph without the critic.
            inputs = [value.name for value in model.graph.input if value.name != CANDIDATE]
            acting = Extractor(model).extract_model(inputs, ["action"]).SerializeToString()
            # An imported graph runs just as it did in its trial.
            self._convolves = bool(self.observations.pictures) and not self.metadata.imported
            self._acting = open_session(acting, self._convolves)
        except Conflict:
            raise
        except Exception as error:
            raise Conflict(f"the policy file is damaged or is not a policyserve policy ({error!r:.200})") from error
        self._outputs = [value.name for value in model.graph.output if value.name != "next_memory"]

    def _opened(self) -> Any:
        """All outputs are opened on first use. Two threads may both do so, and each gets a sound session."""
        held = self._file_or_session
        if isinstance(held, bytes):
            held = open_session(held, self._convolves) if self.masks else Halves(held, self._outputs, self._convolves)
            self._file_or_session = held
        return held

    def act(self, feeds: Feeds) -> Array:
        actions: Array = self._acting.run(["action"], feeds)[0]
        return actions

    def predict(self, feeds: Feeds) -> Prediction:
        return self._prediction(self._opened().run(self._outputs, feeds))

    def judge(self, feeds: Feeds, candidates: Array) -> Prediction:
        """`candidates` holds continuous actions, (batch, judged, *shape), and the result has a head for each."""
        batch, judged = candidates.shape[:2]
        found = self._prediction(self._opened().run(self._outputs, feeds, candidates))
        return Prediction(
            found.action[::judged],
            found.mean.reshape(batch, judged),
            found.quantiles.reshape(batch, judged, -1),
            None if found.supported is None else found.supported.reshape(batch, judged),
            found.familiar,
        )

    def _prediction(self, arrays: list[Array]) -> Prediction:
        outputs = dict(zip(self._outputs, arrays, strict=True))
        quantiles = outputs.get("quantiles", outputs["mean"][:, :, None])
        # np.sort is several times quicker than the graph's TopK.
        return Prediction(
            outputs["action"], outputs["mean"], np.sort(quantiles), outputs.get("supported"), outputs.get("familiar")
        )

    def feeds(self, rows: Array, masks: Array | None) -> Feeds:
        """For stacked rows, such as `history.along` gives."""
        feeds = self.observations.to_feeds(rows)
        if self.metadata.requires_memory:
            feeds["memory"] = rows[:, self.history.width :].astype(self.history.dtype)
        if masks is not None or self.metadata.requires_mask:
            # A logged episode without masks could take any action.
            feeds["action_mask"] = np.ones((len(rows), self.heads), np.bool_) if masks is None else masks
        return feeds

    def _in_parts(self, rows: Array, masks: Array | None) -> Iterator[Prediction]:
        stride = max(1, min(2**18 // (self.heads * max(self.metadata.quantiles, 1)), 2**21 // rows.shape[1]))
        for start in range(0, len(rows), stride):
            part = slice(start, start + stride)
            yield self.predict(self.feeds(rows[part], None if masks is None else masks[part]))

    def familiar(self, rows: Array) -> Array | None:
        if "familiar" not in self.metadata.flags:
            return None
        return np.concatenate([prediction.familiar for prediction in self._in_parts(rows, None)])

    def own_returns(self, rows: Array, masks: Array | None) -> tuple[Array, Array]:
        """The mean (batch,) and the quantiles (batch, N) of the return that follows the policy's own action."""
        means, quantiles = [], []
        for prediction in self._in_parts(rows, masks):
            head = self.actions.encode(prediction.action)[:, 0] if isinstance(self.actions, Choices) else 0
            chosen = (np.arange(len(prediction.mean)), head)
            means.append(prediction.mean[chosen])
            quantiles.append(prediction.quantiles[chosen])
        return np.concatenate(means).astype(np.float64), np.concatenate(quantiles)
