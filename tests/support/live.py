"""Models whose versions need no training, and the live loop without HTTP in front of it."""

import asyncio
import time

import numpy as np
import onnx
import orjson

from policyserve.api.live import closer, intake
from policyserve.api.live.deciding import Decider
from policyserve.api.live.group_commit import GroupCommit
from policyserve.api.queries.policy_cache import PolicyCache
from policyserve.policy.file import METADATA_KEY, PolicyMetadata
from policyserve.registry import aliases, experience, models, versions
from policyserve.schema.decisions import Outcome
from policyserve.schema.spaces import Box, Discrete

SPACES = (Box(shape=[1]), Discrete(n=3))


def constant_policy(action):
    """An ONNX model that takes this action whatever it sees."""
    action, helper = np.asarray(action), onnx.helper
    nodes = [
        helper.make_node("Shape", ["observation"], ["batch"], end=1),
        helper.make_node("Concat", ["batch", "shape"], ["size"], axis=0),
        helper.make_node("Expand", ["constant", "size"], ["action"]),
    ]
    constants = {"constant": action, "shape": np.array(action.shape, np.int64)}
    kind = helper.np_dtype_to_tensor_dtype(action.dtype)
    graph = helper.make_graph(
        nodes,
        "constant",
        [helper.make_tensor_value_info("observation", onnx.TensorProto.FLOAT, ["batch_size", 1])],
        [helper.make_tensor_value_info("action", kind, ["batch_size", *action.shape])],
        [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def declare_with_versions(database, name, actions, spaces=SPACES, **settings):
    """Version n always takes the nth of `actions`, and production is the first."""
    models.declare(database, name, *spaces, **settings)
    fields = {"gamma": 1, "quantiles": 0, "requires_mask": False, "settled": False, "imported": True}
    metadata = PolicyMetadata(observation_space=spaces[0], action_space=spaces[1], **fields)
    for action in actions:
        policy = constant_policy(action)
        onnx.helper.set_model_props(policy, {METADATA_KEY: metadata.model_dump_json()})
        versions.add_imported(database, models.get(database, name), policy.SerializeToString(), metadata)
    if actions:
        aliases.point(database, name, "production", 1)


class Replica:
    """What one API process does for the model `shop`. Each call's requests arrive together."""

    def __init__(self, database, registry_url, seed=0):
        self.database, self._registry_url = database, registry_url
        self._policies, self._commits = PolicyCache(database, 2**28), GroupCommit(database)
        self._decider, self._runner = Decider(self._policies, self._commits, seed), asyncio.Runner()

    def close(self):
        self._runner.close()
        intake.database_at(self._registry_url).close()

    def decide_all(self, bodies, reference="shop", key=None):
        async def all_at_once():
            texts = (orjson.dumps({"observation": [0]} | body) for body in bodies)
            return await asyncio.gather(*(self._decider.decide(reference, text, key) for text in texts))

        self._policies.refresh()
        return [orjson.loads(reply.body) for reply, _ in self._runner.run(all_at_once())]

    def decide(self, reference="shop", key=None, **body):
        return self.decide_all([body], reference, key)[0]

    def report(self, *outcomes):
        """Each is a decision, its reward and, if it ended its episode, True."""

        async def post():
            fields = (zip(Outcome.model_fields, (made["id"], *rest), strict=False) for made, *rest in outcomes)
            return await self._commits.record("shop", [Outcome(**dict(each)) for each in fields])

        return self._runner.run(post())

    def close_due(self):
        while closer.close_some(self._registry_url, "shop"):
            pass

    def end_windows(self):
        """Close every pending decision."""
        models.describe(self.database, "shop", {}, reward_window_seconds=0.001)
        time.sleep(0.002)
        self.close_due()
        models.describe(self.database, "shop", {}, reward_window_seconds=600)

    def summary(self):
        return experience.summarise(self.database, "shop", None, None)

    def episodes(self):
        """Summaries with their arrays, in the order in which they were stored."""
        listed = experience.page(self.database, "shop", None, None, None, 1000).items
        return [experience.get(self.database, "shop", summary.id) for summary in listed]
