"""The trainers that have announced themselves, and the environments that they can run."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta

from policyserve.registry import tables as t
from policyserve.registry.database import Database
from policyserve.schema.times import timestamp

ANNOUNCE_SECONDS = 5
_FORGOTTEN_AFTER = timedelta(seconds=60)


@dataclass(frozen=True)
class Trainer:
    id: str
    host: str
    """Equal for trainers that see the same process ids, which a host's name alone does not tell."""
    pid: int
    service: str | None
    """The `serve` that started it."""
    environments: list[str]


def announce(database: Database, trainer: Trainer, replaced: list[str]) -> None:
    """The last trainer's row stays when it goes, so that jobs can be checked and queued until the next one starts."""
    stale = t.trainers.c.seen_at < timestamp(datetime.now(UTC) - _FORGOTTEN_AFTER)
    with database.write() as connection:
        connection.execute(t.trainers.delete().where(stale | t.trainers.c.id.in_([trainer.id, *replaced])))
        connection.execute(t.trainers.insert().values(seen_at=timestamp(), **asdict(trainer)))


def known(database: Database) -> list[Trainer]:
    with database.read() as connection:
        rows = connection.execute(t.trainers.select()).all()
    return [Trainer(row.id, row.host, row.pid, row.service, row.environments) for row in rows]


def environments(database: Database) -> list[str]:
    return sorted({env for trainer in known(database) for env in trainer.environments})
