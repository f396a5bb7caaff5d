"""Models with any number of versions, copied within the registry because training them would take too long."""

from policyserve.registry import models, tables
from policyserve.registry.database import Database


def copy_versions(service, source, name, versions):
    """Each of `versions` is the source's latest one, with these changes. The last of them is the best.

    A change is to `task`, to `mean_return`, to `estimate`, or to the `source` of that one version.
    """
    database = Database(f"sqlite:///{service.home}/registry.db")
    with database.write() as connection:

        def row(table, **key):
            return dict(connection.execute(table.select().filter_by(**key)).mappings().one())

        connection.execute(tables.models.insert().values(row(tables.models, name=source) | {"name": name}))
        connection.execute(tables.ledgers.insert().values(model=name))
        for number, changes in enumerate(versions, 1):
            origin = changes.get("source", source)
            key = {"model": origin, "version": row(tables.models, name=origin)["latest_version"]}
            version, files = row(tables.versions, **key), row(tables.version_files, **key)
            version |= {column: changes[column] for column in ("task", "mean_return", "estimate") if column in changes}
            version["evaluation"] |= {"mean_return": version["mean_return"]}
            for table, values in ((tables.versions, version), (tables.version_files, files)):
                connection.execute(table.insert().values(values | {"model": name, "version": number}))
        last = len(versions)
        models.touch(connection, name, last_version=last, latest_version=last, best_version=last)
    database.close()
