"""FastAPI around sb3-contrib's network for Pong. Argument: the port.

It takes the four frames as raw bytes in base64, which leaves it nothing to decode, and has no validation.
"""

import base64

import numpy as np
import orjson
from fastapi import FastAPI, Request, Response
from gymnasium.wrappers import FrameStackObservation
from sb3_contrib import QRDQN

from benchmarks.peers.serve_empty import serve
from examples.atari import atari

app = FastAPI()
model = QRDQN("CnnPolicy", FrameStackObservation(atari("Pong"), 4), buffer_size=1)


@app.post("/act")
async def act(request: Request):
    pixels = np.frombuffer(bytearray(base64.b64decode(orjson.loads(await request.body())["observation"])), np.uint8)
    action, _ = model.predict(pixels.reshape(model.observation_space.shape), deterministic=True)
    return Response(orjson.dumps({"action": int(action)}), media_type="application/json")


if __name__ == "__main__":
    serve(app)
