"""`python -m policyserve_trainer [SERVICE PARENT]`, which `policyserve serve` and `policyserve trainer` run."""

import gc
import logging
import os
import sys

from policyserve.errors import PolicyServeError, Unavailable
from policyserve.runtime.processes import CONFIGURATION_ERROR, configure_logging, die_with_parent
from policyserve.runtime.settings import Settings

_NICENESS = 10


def main(service: str | None = None, parent: str | None = None) -> int:
    if parent is not None:
        die_with_parent(int(parent))
    settings = Settings.load()
    configure_logging(settings.log_format)
    # Jobs inherit this, so queries come first.
    os.nice(_NICENESS)
    # Environments are the operator's code, but their tracebacks are readable over the API.
    for name in ("POLICYSERVE_TOKEN", "POLICYSERVE_QUERY_TOKEN", "POLICYSERVE_RECORD_TOKEN"):
        os.environ.pop(name, None)
    # These are read at import. A job raises torch's count to its own `threads`.
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Importing and warming up make little garbage, and looking for it takes a sixth of the start.
    gc.disable()
    from policyserve_trainer.jobs.worker import Worker

    try:
        settings.make_home()
        worker = Worker(settings, service)
    except PolicyServeError as error:
        logging.getLogger("policyserve_trainer").error("%s", error)
        return 1 if isinstance(error, Unavailable) else CONFIGURATION_ERROR
    # Otherwise a child's first collection would touch, and so copy, every page that it shares with this process.
    gc.freeze()
    gc.enable()
    worker.run()
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
