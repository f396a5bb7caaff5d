"""The process that checks one file.

It reads a line of metadata and then the file. It writes the same for the policy file, or only a line that refuses it.
"""

import os
import resource
import sys

import orjson
import psutil

from policyserve.errors import InvalidInput
from policyserve.policy.file import PolicyMetadata
from policyserve.policy.importing import MAX_MEMORY_BYTES, MAX_SECONDS
from policyserve.policy.importing.adapter import adapt
from policyserve.policy.importing.screening import screened

_NICENESS = 10


def _limit_self() -> None:
    os.nice(_NICENESS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The parent keeps the time, but may itself be killed.
    resource.setrlimit(resource.RLIMIT_CPU, (2 * MAX_SECONDS, 2 * MAX_SECONDS))
    if sys.platform == "linux":
        most = psutil.Process().memory_info().vms + MAX_MEMORY_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (most, most))


def _answer(metadata: PolicyMetadata, file: bytes) -> bytes:
    try:
        policy_file, metadata = adapt(screened(file), metadata)
    except InvalidInput as error:
        return orjson.dumps(str(error))
    except Exception as error:
        if isinstance(error, MemoryError) or "alloc" in str(error):
            return orjson.dumps(f"the file needs more than the limit of {MAX_MEMORY_BYTES // 2**20:,} MiB of memory")
        return orjson.dumps(f"the file is not an ONNX model that can be run: {error!s:.400}")
    return b"%b\n%b" % (metadata.model_dump_json().encode(), policy_file)


if __name__ == "__main__":
    _limit_self()
    sys.stdout.buffer.write(
        _answer(PolicyMetadata.model_validate_json(sys.stdin.buffer.readline()), sys.stdin.buffer.read())
    )
