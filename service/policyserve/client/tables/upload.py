"""From a table to stored episodes. All of it is checked before a model is declared or anything is posted."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from policyserve.client.tables.columns import Columns, is_file
from policyserve.client.tables.episodes import Post
from policyserve.client.tables.log import Log
from policyserve.client.tables.reading import read_table
from policyserve.client.tables.spaces import describe
from policyserve.client.transport import Transport, segment, to_json
from policyserve.client.uploads import POST_BYTES, post, total
from policyserve.errors import NotFound, TooLarge
from policyserve.schema.labels import Spaces
from policyserve.schema.responses import Model, Stored

_POSTS_AHEAD = 4


def upload_table(
    transport: Transport,
    name: str,
    source: Any,
    columns: Columns,
    on_read: Callable[[int], None],
    on_note: Callable[[str], None],
) -> Stored:
    known = _spaces_of(transport, name)
    with read_table(source, columns.names) as table, ThreadPoolExecutor(1) as sender:
        log, size = Log(table, columns, known), Path(source).stat().st_size if is_file(source) else 0
        if known is None:
            observations, actions = (space.model_dump() for space in log.spaces)
            transport.call(
                "POST", "/v1/models", {"name": name, "observation_space": observations, "action_space": actions}
            )
            on_note("\n  ".join([f"Declared the model {name}:", *describe(log.spaces, columns)]))
        for note in log.notes():
            on_note(note)
        # Posts are made ready while earlier ones are stored. Several at once would be stored in no fixed order.
        sent: list[Future[Stored]] = []

        def send_after(earlier: list[Future[Stored]], episodes: Post) -> Stored:
            for reply in earlier:
                reply.result()
            return _send(transport, name, episodes)

        for episodes in log.posts():
            if len(sent) >= _POSTS_AHEAD:
                sent[-_POSTS_AHEAD].result()
            sent.append(sender.submit(send_after, sent[-1:], episodes))
            on_read(size * len(episodes.rewards) // log.steps)
        return total([reply.result() for reply in sent])


def _spaces_of(transport: Transport, name: str) -> Spaces | None:
    try:
        model = Model.model_validate(transport.call("GET", f"/v1/models/{segment(name)}"))
    except NotFound:
        return None
    return Spaces(model.observation_space, model.action_space)


def _send(transport: Transport, name: str, episodes: Post) -> Stored:
    body, is_single = to_json(episodes.document()), len(episodes.ids) == 1
    try:
        if is_single or len(body) <= POST_BYTES:
            return post(transport, name, "experience/columns", body)
    except TooLarge:
        # The service, or a proxy before it, has a lower limit than usual.
        if is_single:
            raise
    return total([_send(transport, name, half) for half in episodes.halves()])
