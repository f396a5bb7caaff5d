"""A DDPG file cut in two, so that an observation is encoded once however many actions are judged at it."""

import numpy as np
import onnx
from onnx.utils import Extractor

from policyserve.encoding.observations import Feeds
from policyserve.policy.runtime import open_session
from policyserve.schema.spaces import Array

CANDIDATE = "candidate_action"
_FEATURES_AT_ONCE = 2**21


def _features_of(graph: onnx.GraphProto) -> str:
    """In every format, the critic's layers follow one Concat of the features and an action."""
    makers = {node.output[0]: node for node in graph.node}
    node = makers["mean"]
    while node.op_type != "Concat":
        node = makers[node.input[0]]
    return str(node.input[0])


class Halves:
    """The encoder gives the features and `familiar`. From those features, the networks give the other outputs."""

    def __init__(self, file: bytes, outputs: list[str], convolves: bool) -> None:
        model = onnx.load_from_string(file)
        self._features = features = _features_of(model.graph)
        self._of_encoder = [features, *["familiar"] * ("familiar" in outputs)]
        self._of_networks = [name for name in outputs if name != "familiar"]
        model.graph.value_info.append(onnx.helper.make_tensor_value_info(features, onnx.TensorProto.FLOAT, [None] * 2))
        inputs, cut = [value.name for value in model.graph.input if value.name != CANDIDATE], Extractor(model)
        self._encoder = open_session(cut.extract_model(inputs, self._of_encoder).SerializeToString(), convolves)
        self._networks = open_session(cut.extract_model([features, CANDIDATE], self._of_networks).SerializeToString())

    def run(self, names: list[str], feeds: Feeds, candidates: Array | None = None) -> list[Array]:
        """As a session's. With `candidates`, (batch, judged, *shape), all but `familiar` has a row for each."""
        outputs = dict(zip(self._of_encoder, self._encoder.run(self._of_encoder, feeds), strict=True))
        features = outputs.pop(self._features)
        if candidates is None:
            found = self._networks.run(self._of_networks, {self._features: features})
        else:
            found = self._judge(features, candidates)
        outputs.update(zip(self._of_networks, found, strict=True))
        return [outputs[name] for name in names]

    def _judge(self, features: Array, candidates: Array) -> list[Array]:
        """In parts, because each candidate takes a copy of its features, and a small query may hold many thousands."""
        owners, flat = np.arange(len(features)).repeat(candidates.shape[1]), np.concatenate(candidates)
        stride, parts = max(_FEATURES_AT_ONCE // features.shape[1], 1), []
        for start in range(0, len(flat), stride):
            part = slice(start, start + stride)
            feeds = {self._features: features[owners[part]], CANDIDATE: flat[part]}
            parts.append(self._networks.run(self._of_networks, feeds))
        return [np.concatenate(output) for output in zip(*parts, strict=True)]
