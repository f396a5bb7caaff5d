"""The live loop's figures for Prometheus. They come from the registry, so every replica shows the same."""

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from policyserve.registry import canaries, ledgers, totals
from policyserve.registry.database import Database


def live_metrics(database: Database) -> list[Metric]:
    with database.read() as connection:
        counts, familiarity = ledgers.counts(connection), totals.familiarity(connection)
        running = canaries.all_running(connection)

    made = CounterMetricFamily("policyserve_decisions", "Decisions stored.", labels=("model",))
    pending = GaugeMetricFamily("policyserve_decisions_pending", "Decisions that are still open.", labels=("model",))
    closed = CounterMetricFamily("policyserve_decisions_closed", "Decisions closed.", labels=("model", "reward"))
    refused = CounterMetricFamily("policyserve_outcomes_refused", "Outcomes refused.", labels=("model", "reason"))
    for model, count in sorted(counts.items()):
        made.add_metric((model,), count.made)
        pending.add_metric((model,), count.pending)
        closed.add_metric((model, "outcome"), count.rewarded)
        closed.add_metric((model, "default"), count.defaulted)
        refused.add_metric((model, "late"), count.late_outcomes)
        refused.add_metric((model, "unknown"), count.unknown_outcomes)

    judged = GaugeMetricFamily("policyserve_judged_steps", "Logged steps that a version judged.", labels=("model",))
    far = GaugeMetricFamily("policyserve_unfamiliar_steps", "The unfamiliar ones among them.", labels=("model",))
    for model, (steps, unfamiliar) in sorted(familiarity.items()):
        judged.add_metric((model,), steps)
        far.add_metric((model,), unfamiliar)

    labels = ("model", "alias", "version")
    episodes = GaugeMetricFamily("policyserve_canary_episodes", "A running canary's episodes.", labels=labels)
    difference = GaugeMetricFamily(
        "policyserve_canary_difference", "Its mean return less its baseline's.", labels=(*labels, "bound")
    )
    for canary in running:
        own = (canary.model, canary.alias, str(canary.version))
        episodes.add_metric(own, canary.episodes)
        figures = (canary.difference, *(canary.interval or (None, None)))
        for bound, figure in zip(("estimate", "low", "high"), figures, strict=True):
            if figure is not None:
                difference.add_metric((*own, bound), figure)
    return [made, pending, closed, refused, judged, far, episodes, difference]
