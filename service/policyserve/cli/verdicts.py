"""What a log says about a version, in words."""

from typing import TYPE_CHECKING

from policyserve.cli.common import cell, interval_cell, printable, with_error

if TYPE_CHECKING:
    from policyserve.schema.reports import Estimate
    from policyserve.schema.responses import Version

HEADINGS = ("estimate", "verdict")


def cells(estimate: Estimate | None) -> tuple[str | None, str | None]:
    """An estimate without a verdict is only the policy's opinion of itself, so it is left out."""
    if estimate is None or estimate.verdict is None:
        return None, "not judged" if estimate else None
    verdict = f"{estimate.verdict} ({interval_cell(estimate.interval)})" if estimate.interval else estimate.verdict
    return with_error(estimate, "predicted_return"), verdict


def in_words(version: Version) -> str | None:
    name, estimate = f"{version.model}@{version.version}", version.estimate
    if estimate is None:
        return None
    if estimate.verdict is None:
        return f"{name} has no verdict, because release 0.1.0 trained it. Train from the log again to get one."
    lines = [f"Verdict on {name}, against the log: {estimate.verdict}.", estimate.reason]
    if estimate.interval:
        lines.append(
            f"Estimated return {cell(estimate.predicted_return)}, logged return {cell(estimate.logged_return)}, "
            f"95% interval of the difference {interval_cell(estimate.interval)}."
        )
    return printable("\n".join(filter(None, lines)))
