"""Sending episodes: in posts of a bounded size, each retried while the service is away."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import orjson

from policyserve.client.transport import Transport, segment
from policyserve.errors import Conflict, InvalidInput, TooLarge, Unavailable
from policyserve.views import Stored

# Small enough that storing one post holds SQLite's lock for milliseconds.
_POST_BYTES = 2**20
_ATTEMPTS = 4


def post_episodes(transport: Transport, model: str, episodes: Iterable[tuple[str, bytes]]) -> Stored:
    """Each episode is its JSON, with the words that name it in an error."""
    total = Stored(stored=0, duplicates=0)
    for batch in _batches(episodes):
        names = [name for name, _ in batch]
        try:
            reply = _post(transport, model, b'{"episodes":[%b]}' % b",".join(text for _, text in batch))
        except (InvalidInput, Conflict, TooLarge) as error:
            cause = re.sub(r"episodes\[(\d+)\][.:] ?", lambda at: f"{names[int(at[1])]}: ", str(error))  # noqa: B023
            where = f"{names[0]}: " if isinstance(error, TooLarge) else ""
            raise type(error)(where + cause) from None
        total.stored += reply.stored
        total.duplicates += reply.duplicates
    return total


def _batches(episodes: Iterable[tuple[str, bytes]]) -> Iterator[list[tuple[str, bytes]]]:
    batch: list[tuple[str, bytes]] = []
    size = 0
    for episode in episodes:
        if batch and size + len(episode[1]) > _POST_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(episode)
        size += len(episode[1])
    if batch:
        yield batch


def _post(transport: Transport, model: str, body: bytes, attempt: int = 1) -> Stored:
    try:
        return Stored.model_validate_json(
            transport.send("POST", f"/v1/models/{segment(model)}/experience", body).content
        )
    except Unavailable:
        if attempt == _ATTEMPTS:
            raise
    time.sleep(attempt / 2)
    return _post(transport, model, body, attempt + 1)


def read_lines(file: Path, on_read: Callable[[int], None]) -> Iterator[tuple[str, bytes]]:
    """The episodes of a JSON Lines file. `on_read` hears the length of each line."""
    with file.open(encoding="utf-8-sig", newline="") as lines:
        try:
            for number, line in enumerate(lines, 1):
                on_read(len(line))
                if line.strip():
                    orjson.loads(line)
                    yield f"line {number}", line.encode()
        except orjson.JSONDecodeError as error:
            raise InvalidInput(
                f"line {number}: expected one episode as JSON with finite numbers, "
                f"but at column {error.pos + 1}: {error.msg}"
            ) from None
        except UnicodeDecodeError:
            raise InvalidInput(f"{file} is not UTF-8 text: save it as UTF-8") from None
