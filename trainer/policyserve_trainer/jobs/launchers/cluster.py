"""Each job as a Ray task, so that Ray places it and its autoscaler sees the demand."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from policyserve.errors import InvalidInput
from policyserve.registry.database import Database
from policyserve.registry.leases import Claim
from policyserve.runtime.processes import ProcessTree
from policyserve.runtime.settings import Settings
from policyserve.runtime.snapshots import SnapshotStore
from policyserve.schema.hyperparameters import Context, Hyperparameters
from policyserve_trainer.environments.catalogue import Catalogue
from policyserve_trainer.jobs.supervisor import start_job
from policyserve_trainer.resources import usable_cores

_DEFAULT_MEMORY = 2 * 2**30
_DEFAULT_SLOTS = 1000


class RayLauncher:
    def __init__(self, settings: Settings, catalogue: Catalogue) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        try:
            import ray
        except ImportError:
            raise InvalidInput("--ray needs Ray: install policyserve[ray] here and on every node") from None
        try:
            ray.init(address=settings.ray, log_to_driver=False, configure_logging=False)
        except ConnectionError as error:
            raise InvalidInput(f"no Ray cluster answers at {settings.ray}: {error}") from None
        self.slots = settings.max_jobs or _DEFAULT_SLOTS
        self._ray: Any = ray
        self._catalogue = catalogue
        secrets, memory = dict.fromkeys(("token", "query_token", "record_token")), settings.max_job_memory
        self._settings = settings.model_copy(update=secrets | {"max_job_memory": memory or _DEFAULT_MEMORY})
        # The registry decides what is retried, and each job needs a fresh process to import its modules afresh.
        self._task = self._ray.remote(max_retries=0, max_calls=1)(_run_remotely)
        self._require_shared_storage()

    def _require_shared_storage(self) -> None:
        if sum(node["Alive"] for node in self._ray.nodes()) < 2:
            return
        if Database(self._settings.registry_url).is_sqlite:
            raise InvalidInput(
                "the nodes of a Ray cluster cannot share SQLite: set POLICYSERVE_DATABASE_URL to PostgreSQL"
            )
        if SnapshotStore(self._settings.snapshots_url).is_local:
            raise InvalidInput(
                "a job could not resume on another node from a local snapshot folder: "
                "set POLICYSERVE_SNAPSHOT_URL to a store that every node reaches, such as s3://bucket/prefix"
            )

    def busy_devices(self) -> set[str]:
        """Ray queues a task for a GPU itself."""
        return set()

    def launch(self, claim: Claim) -> _Task:
        # The cluster may have grown since the trainer started.
        self._require_shared_storage()
        # The algorithm may be unknown until the environment has been built, and DDPG's presets are the larger.
        spec, given = claim.spec, claim.spec.hyperparameters.model_dump(exclude_none=True)
        context = Context(spec.preset, spec.algorithm or "ddpg", 1, False, usable_cores())
        threads = Hyperparameters.resolve(context, given).threads
        gpus = int(given.get("device", "cpu") != "cpu")
        if gpus > self._ray.cluster_resources().get("GPU", 0):
            raise InvalidInput('hyperparameters.device: no node of the Ray cluster has a GPU, so set it to "cpu"')
        # Ray shows a task only the GPU that it was given.
        placed = {"threads": threads, "device": "cuda" if gpus else "cpu"}
        spec.hyperparameters = spec.hyperparameters.model_copy(update=placed)
        task = self._task.options(
            name=f"policyserve job {claim.lease.job}",
            num_cpus=threads,
            num_gpus=gpus,
            memory=self._settings.max_job_memory,
        )
        return _Task(self._ray, task.remote(claim, self._settings, self._sources()))

    def _sources(self) -> dict[str, bytes]:
        """The operator's modules as they are now, by relative path. Nodes have their own installed packages."""
        files: dict[str, bytes] = {}
        for location in self._catalogue.locations:
            if "site-packages" not in location.parts:
                found = location.rglob("*") if location.is_dir() else [location]
                kept = [file for file in found if file.is_file() and "__pycache__" not in file.parts]
                files |= {str(file.relative_to(location.parent)): file.read_bytes() for file in kept}
        return files


class _Task:
    def __init__(self, ray: Any, reference: Any) -> None:
        self._ray, self._reference = ray, reference

    def death(self) -> str | None:
        if not self._ray.wait([self._reference], timeout=0)[0]:
            return None
        try:
            self._ray.get(self._reference)
        except self._ray.exceptions.RayError as error:
            return f"the job's Ray task failed ({type(error).__name__})"
        return "the job's Ray task ended"

    def interrupt(self) -> None:
        """The job learns of it from the registry. Ray's own cancel would end it without a snapshot."""

    def kill(self) -> None:
        self._ray.cancel(self._reference, force=True)


def _run_remotely(claim: Claim, settings: Settings, sources: dict[str, bytes]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in sources.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        sys.path.insert(0, folder)
        modules = [str(Path(folder, Path(name).name)) if name.endswith(".py") else name for name in settings.env_module]
        settings = settings.model_copy(update={"env_module": modules})
        # A worker that goes sends its children SIGKILL. One step further down, the supervisor can still clean up.
        ProcessTree(lambda: start_job(claim, settings).root.join()).root.join()
