"""FastAPI around sb3-contrib, at its fastest: no thread pool, no validation, and orjson. Argument: the port."""

import gc

import numpy as np
import orjson
import torch
from fastapi import FastAPI, Request, Response
from sb3_contrib import QRDQN

from benchmarks.peers.network import HIDDEN_SIZES, QUANTILES
from benchmarks.peers.serve_empty import serve

_TAIL = int(0.1 * QUANTILES)

app = FastAPI()
model = QRDQN(
    "MlpPolicy", "CartPole-v1", buffer_size=1, policy_kwargs={"net_arch": HIDDEN_SIZES, "n_quantiles": QUANTILES}
)


def reply(content):
    return Response(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")


@app.post("/act")
async def act(request: Request):
    query = orjson.loads(await request.body())
    plural = "s" * ("observations" in query)
    actions, _ = model.predict(np.array(query["observation" + plural], np.float32), deterministic=True)
    return reply({"action" + plural: actions.tolist()})


@app.post("/quantiles")
async def quantiles(request: Request):
    """The same reply as policyserve's."""
    observations = np.array(orjson.loads(await request.body())["observations"], np.float32)
    with torch.inference_mode():
        values = model.quantile_net(torch.from_numpy(observations)).transpose(1, 2).contiguous().numpy()
    values.sort()
    means = values.mean(axis=2)
    summaries = np.stack([means, values.std(axis=2), values[..., _TAIL], values[..., :_TAIL].mean(axis=2)], axis=2)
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
    return reply({"results": results})


if __name__ == "__main__":
    # Otherwise large replies would set off collections that walk every object torch has made.
    gc.freeze()
    serve(app)
