"""FastAPI around sb3-contrib, with one SQLite commit for each decision. Arguments: the port, and a folder.

It is tuned as serve_fastapi is. /delete has SQLite's default journal, and /wal its quickest one that is still durable.
"""

import gc
import random
import sqlite3
import sys
import time
import uuid
from pathlib import Path

import orjson
from fastapi import Request, Response

from benchmarks.peers.network import ACTIONS
from benchmarks.peers.serve_empty import serve
from benchmarks.peers.serve_fastapi import act, app


def add_route(journal):
    store = sqlite3.connect(Path(sys.argv[2], f"{journal}.db"), isolation_level=None, check_same_thread=False)
    store.executescript(
        f"PRAGMA journal_mode={journal}; PRAGMA synchronous=FULL;"
        "CREATE TABLE decisions (id TEXT PRIMARY KEY, made_at, observation, action, probability, reward)"
    )

    @app.post(f"/{journal}")
    async def decide(request: Request):
        query = orjson.loads(await request.body())
        own, share = act(query, False)["action"], query["explore"]
        action = random.randrange(ACTIONS) if random.random() < share else own
        probability = share / ACTIONS + (1 - share) * (action == own)
        decision = {"id": uuid.uuid4().hex, "action": action, "probability": probability, "explored": action != own}
        row = (decision["id"], time.time(), orjson.dumps(query["observation"]), action, probability)
        store.execute("INSERT INTO decisions VALUES (?, ?, ?, ?, ?, NULL)", row)
        return Response(orjson.dumps(decision), media_type="application/json")


if __name__ == "__main__":
    add_route("delete")
    add_route("wal")
    gc.freeze()
    serve(app)
