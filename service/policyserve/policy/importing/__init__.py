"""Turning an ONNX file that was trained elsewhere into a policy file.

Parsing or running a stranger's file may crash, hang or fill the memory, so all of that happens in a process of its own.
"""

import subprocess
import sys

import orjson

from policyserve.encoding.actions import action_codec
from policyserve.encoding.masks import find_observed_mask
from policyserve.encoding.observations import ObservationCodec
from policyserve.errors import InvalidInput, TooLarge
from policyserve.policy.file import PolicyMetadata
from policyserve.schema.spaces import Space

MAX_FILE_BYTES = 64 * 2**20
MAX_SECONDS = 30
MAX_MEMORY_BYTES = 2**30


def import_policy(
    file: bytes, observation_space: Space, action_space: Space, seconds: float = MAX_SECONDS
) -> tuple[bytes, PolicyMetadata]:
    """Gives the policy file and what it says about itself. It blocks while the file is checked."""
    if len(file) > MAX_FILE_BYTES:
        raise TooLarge(f"the file has {len(file):,} bytes, and the limit for an imported policy is {MAX_FILE_BYTES:,}")
    observed_mask = find_observed_mask(ObservationCodec(observation_space), action_codec(action_space))
    metadata = PolicyMetadata(
        observation_space=observation_space,
        action_space=action_space,
        gamma=1.0,
        quantiles=0,
        requires_mask=False,
        settled=False,
        mask_layout=observed_mask.layout if observed_mask else "combinations",
        observes_mask=observed_mask is not None,
        imported=True,
    )
    # -P keeps the working folder's files from being imported.
    command, request = [sys.executable, "-P", "-m", __name__], b"%b\n%b" % (metadata.model_dump_json().encode(), file)
    try:
        done = subprocess.run(command, input=request, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise InvalidInput(f"the file took more than {seconds:g} s to check, which is the limit") from None
    if done.returncode:
        raise InvalidInput(
            f"the process that checked the file ended with the code {done.returncode}: the file is damaged, "
            f"or needs more than the limit of {MAX_MEMORY_BYTES // 2**20:,} MiB of memory"
        )
    line, _, policy_file = done.stdout.partition(b"\n")
    if not policy_file:
        raise InvalidInput(orjson.loads(line))
    return policy_file, PolicyMetadata.model_validate_json(line)
