"""Sending episodes: in posts of a bounded size, each retried while the service is away."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import orjson

from policyserve.client.transport import Transport, segment
from policyserve.errors import Conflict, InvalidInput, TooLarge, Unavailable
from policyserve.schema.responses import Stored

# Small enough that storing one post holds SQLite's lock for milliseconds, and within nginx's default limit.
POST_BYTES = 1_000_000
_ATTEMPTS = 4


def post_episodes(transport: Transport, model: str, episodes: Iterable[tuple[str, bytes]]) -> Stored:
    """Each episode is its JSON, with the words that name it in an error."""
    return total([reply for batch in _batches(episodes) for reply in _post_batch(transport, model, batch)])


def total(replies: list[Stored]) -> Stored:
    return Stored(stored=sum(reply.stored for reply in replies), duplicates=sum(reply.duplicates for reply in replies))


def _post_batch(transport: Transport, model: str, batch: list[tuple[str, bytes]]) -> list[Stored]:
    try:
        return [post(transport, model, "experience", b'{"episodes":[%b]}' % b",".join(text for _, text in batch))]
    except (InvalidInput, Conflict) as error:
        cause = re.sub(r"episodes\[(\d+)\][.:] ?", lambda at: f"{batch[int(at[1])][0]}: ", str(error))
        raise type(error)(cause) from None
    except TooLarge as error:
        if len(batch) == 1:
            raise TooLarge(f"{batch[0][0]}: {error}") from None
    # The service, or a proxy before it, has a lower limit than usual.
    middle = len(batch) // 2
    return _post_batch(transport, model, batch[:middle]) + _post_batch(transport, model, batch[middle:])


def _batches(episodes: Iterable[tuple[str, bytes]]) -> Iterator[list[tuple[str, bytes]]]:
    batch: list[tuple[str, bytes]] = []
    size = 0
    for episode in episodes:
        if batch and size + len(episode[1]) > POST_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(episode)
        size += len(episode[1])
    if batch:
        yield batch


def post(transport: Transport, model: str, route: str, body: bytes) -> Stored:
    return Stored.model_validate_json(post_patiently(transport, model, route, body))


def post_patiently(transport: Transport, model: str, route: str, body: bytes, attempt: int = 1) -> bytes:
    """For a post that changes nothing if it arrives twice."""
    try:
        return transport.send("POST", f"/v1/models/{segment(model)}/{route}", body).content
    except Unavailable:
        if attempt == _ATTEMPTS:
            raise
    time.sleep(attempt / 2)
    return post_patiently(transport, model, route, body, attempt + 1)


def read_episodes(file: Path, on_read: Callable[[int], None]) -> Iterator[tuple[str, bytes]]:
    """From JSON Lines, or from one JSON array. `on_read` hears how much more has been read."""
    with file.open(encoding="utf-8-sig") as lines:
        try:
            for number, line in enumerate(lines, 1):
                is_array = line.lstrip().startswith("[")
                text = line + lines.read() if is_array else line
                on_read(len(text))
                if is_array:
                    for place, episode in enumerate(orjson.loads(text), 1):
                        yield f"episode {place}", orjson.dumps(episode)
                elif line.strip():
                    orjson.loads(line.rstrip())
                    yield f"line {number}", line.encode()
        except orjson.JSONDecodeError as error:
            raise InvalidInput(
                f"line {number + error.lineno - 1}: expected {'episodes' if is_array else 'one episode'} as JSON "
                f"with finite numbers, but at column {error.colno}: {error.msg}"
            ) from None
        except UnicodeDecodeError:
            raise InvalidInput(f"{file} is not UTF-8 text: save it as UTF-8") from None
