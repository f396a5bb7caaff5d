"""Sending outcomes, however many there are."""

import itertools
import math
import re
from collections.abc import Iterable
from numbers import Real
from typing import Any

from policyserve.client.transport import Transport, to_json
from policyserve.client.uploads import post_patiently
from policyserve.errors import InvalidInput
from policyserve.schema.decisions import Recorded

# Such a post is within nginx's default limit of 1 MB.
_OUTCOMES_PER_POST = 5000


def post_outcomes(transport: Transport, model: str, outcomes: Iterable[dict[str, Any]]) -> Recorded:
    """Refusals and errors give an outcome's place among all of them, and not within its post."""
    total, start = Recorded(stored=0, duplicates=0, refused=[]), 0
    for part in itertools.batched(outcomes, _OUTCOMES_PER_POST, strict=False):
        reply = _post_part(transport, model, list(part), start)
        total.stored += reply.stored
        total.duplicates += reply.duplicates
        total.refused += [refusal.model_copy(update={"index": start + refusal.index}) for refusal in reply.refused]
        start += len(part)
    return total


def _post_part(transport: Transport, model: str, part: list[dict[str, Any]], start: int) -> Recorded:
    for index, outcome in enumerate(part, start):
        # JSON would spell it null, which beside `terminated` means that there is no reward to report.
        reward = outcome.get("reward") if isinstance(outcome, dict) else None
        if isinstance(reward, Real) and not math.isfinite(reward):
            raise InvalidInput(f"outcomes[{index}].reward: expected a finite number, got {reward}")
    try:
        return Recorded.model_validate_json(post_patiently(transport, model, "outcomes", to_json({"outcomes": part})))
    except InvalidInput as error:
        raise InvalidInput(re.sub(r"(?<=outcomes\[)\d+", lambda at: str(start + int(at[0])), str(error))) from None
