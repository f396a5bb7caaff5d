"""FastAPI around sb3-contrib. Argument: the port.

The routes under /plain have a pydantic body and return lists, as FastAPI's tutorial does. The others are tuned: no
validation, and orjson straight from NumPy. None uses the thread pool.
"""

import gc

import numpy as np
import orjson
import torch
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel
from sb3_contrib import QRDQN

from benchmarks.peers.network import HIDDEN_SIZES, QUANTILES
from benchmarks.peers.serve_empty import serve

_TAIL = int(0.1 * QUANTILES)

app = FastAPI()
model = QRDQN(
    "MlpPolicy", "CartPole-v1", buffer_size=1, policy_kwargs={"net_arch": HIDDEN_SIZES, "n_quantiles": QUANTILES}
)


class Query(BaseModel):
    observation: list[float] | None = None
    observations: list[list[float]] | None = None


def act(query, _):
    plural = "s" * (query.get("observations") is not None)
    actions, _ = model.predict(np.array(query["observation" + plural], np.float32), deterministic=True)
    return {"action" + plural: actions.tolist()}


def quantiles(query, as_lists):
    """The same reply as policyserve's."""
    observations = np.array(query["observations"], np.float32)
    with torch.inference_mode():
        values = model.quantile_net(torch.from_numpy(observations)).transpose(1, 2).contiguous().numpy()
    values.sort()
    means = values.mean(axis=2)
    summaries = np.stack([means, values.std(axis=2), values[..., _TAIL], values[..., :_TAIL].mean(axis=2)], axis=2)
    values = values.tolist() if as_lists else values
    results = [
        {
            "action": best,
            "distributions": [
                {"action": i, "quantiles": rows[i], "mean": mean, "std": std, "value_at_risk": risk, "cvar": cvar}
                for i, (mean, std, risk, cvar) in enumerate(summary)
            ],
        }
        for best, rows, summary in zip(means.argmax(axis=1).tolist(), values, summaries.tolist(), strict=True)
    ]
    return {"results": results}


def add_routes(answer):
    @app.post(f"/{answer.__name__}")
    async def tuned(request: Request):
        content = answer(orjson.loads(await request.body()), False)
        return Response(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")

    @app.post(f"/plain/{answer.__name__}")
    async def plain(query: Query) -> dict:
        return answer(vars(query), True)


if __name__ == "__main__":
    add_routes(act)
    add_routes(quantiles)
    # Otherwise large replies would set off collections that walk every object torch has made.
    gc.freeze()
    serve(app)
