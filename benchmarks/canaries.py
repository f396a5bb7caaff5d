"""Simulated canaries that are read after every batch: false alarms, and the episodes needed to find a real gain."""

from statistics import NormalDist

import numpy as np

from benchmarks.common import run_parts
from policyserve.policy.confidence_sequence import ERROR_RATE, FEWEST_EPISODES, Moments, margin

CANARIES, SEED = 1000, 2027
_Z = NormalDist().inv_cdf


def clicks(rate):
    return lambda rng, shape, gain=0.0: (rng.random(shape) < rate * (1 + gain)).astype(float)


def scaled(draw):
    return lambda rng, shape, gain=0.0: draw(rng, shape) * (1 + gain)


def orders(rng, shape, gain=0.0):
    return clicks(0.03)(rng, shape, gain) * rng.lognormal(3, 1, shape)


RETURNS = {
    "normal, std 1": scaled(lambda rng, shape: rng.normal(1, 1, shape)),
    "clicks, 5%": clicks(0.05),
    "clicks, 1%": clicks(0.01),
    "clicks, 0.1%": clicks(0.001),
    "3% order, lognormal amounts": orders,
    "lognormal, sigma 2": scaled(lambda rng, shape: rng.lognormal(0, 2, shape)),
    "Pareto, index 2.5": scaled(lambda rng, shape: rng.pareto(2.5, shape)),
    "Pareto, index 1.5 (no variance)": scaled(lambda rng, shape: rng.pareto(1.5, shape)),
}


def _moments(returns, included):
    episodes = included.sum(axis=1)
    mean = (returns * included).sum(axis=1) / np.maximum(episodes, 1)
    return Moments(episodes, mean, ((returns - mean[:, None]) ** 2 * included).sum(axis=1))


def readings(canary_returns, baseline_returns, share, batch, episodes, canaries=CANARIES, seed=SEED):
    """After each batch: the episodes so far, and both versions' moments, as arrays over the canaries."""
    rng, shape, canary, baseline = np.random.default_rng(seed), (canaries, batch), Moments(), Moments()
    for total in range(batch, episodes + 1, batch):
        tried = rng.random(shape) < share
        returns = baseline_returns(rng, shape)
        returns[tried] = canary_returns(rng, tried.sum())
        canary, baseline = canary.merged(_moments(returns, tried)), baseline.merged(_moments(returns, ~tried))
        yield total, canary, baseline


def fixed_sample_margin(canary, baseline):
    """Welch's 95% interval, which is meant to be read once."""
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = sum(arm.squared_deviations / (arm.episodes - 1) / arm.episodes for arm in (canary, baseline))
    enough = np.minimum(canary.episodes, baseline.episodes) >= FEWEST_EPISODES
    return np.where(enough, _Z(1 - ERROR_RATE / 2) * np.sqrt(variance), np.inf)


def first_verdicts(stream, margins=(margin,)):
    """For each margin and canary: its first verdict (1, -1, or 0 for none), and the episodes after which it came."""
    verdicts, when = 0, np.inf
    for total, canary, baseline in stream:
        difference = canary.mean - baseline.mean
        now = np.array([np.sign(difference) * (np.abs(difference) > width(canary, baseline)) for width in margins])
        when = np.where((verdicts == 0) & (now != 0), total, when)
        verdicts = np.where(verdicts == 0, now, verdicts)
        if verdicts.all():
            break
    return verdicts, when


def _false_alarms(name, canary, baseline, share):
    stream = readings(canary, baseline, share, batch=100, episodes=100_000)
    (ours, fixed), _ = first_verdicts(stream, (margin, fixed_sample_margin))
    shares = {"better": ours > 0, "worse": ours < 0, "either": ours != 0, "fixed test, read as often": fixed != 0}
    return {"returns": name, "share": share} | {column: f"{found.mean():.1%}" for column, found in shares.items()}


def equal():
    """100,000 episodes each, read after every 100."""
    for name, draw in RETURNS.items():
        for share in (0.1, 0.5):
            yield _false_alarms(name, draw, draw, share)


def unlike():
    """Equal means from different distributions. No method without bounds on returns can allow for an unseen jackpot."""
    for times in (2, 5, 20):
        rare, often = scaled(lambda rng, shape, times=times: times * clicks(0.1 / times)(rng, shape)), clicks(0.1)
        yield _false_alarms(f"canary's clicks {times}x as rare and as large", rare, often, 0.1)
        yield _false_alarms(f"baseline's clicks {times}x as rare and as large", often, rare, 0.1)


def gains():
    """The fixed-sample test is planned with the true gain and variances, which nobody knows beforehand."""
    for name, gain in (
        ("normal, std 1", 0.2),
        ("clicks, 5%", 0.5),
        ("clicks, 1%", 0.5),
        ("3% order, lognormal amounts", 1.0),
        ("Pareto, index 2.5", 0.5),
    ):
        draw, rng = RETURNS[name], np.random.default_rng(SEED)
        better, usual = draw(rng, 10**7, gain), draw(rng, 10**7)
        for share in (0.1, 0.5):
            variance = better.var() / share + usual.var() / (1 - share)
            planned = round((_Z(1 - ERROR_RATE / 2) + _Z(0.8)) ** 2 * variance / (better.mean() - usual.mean()) ** 2)
            stream = readings(
                lambda *of, draw=draw, gain=gain: draw(*of, gain), draw, share, planned // 50, 8 * planned
            )
            (verdicts,), (when,) = first_verdicts(stream)
            half, most = np.quantile(np.where(verdicts > 0, when, np.inf), (0.5, 0.8), method="higher")
            yield {
                "returns": name,
                "gain": f"{gain:.0%}",
                "share": share,
                "half found by": int(half),
                "80% found by": int(most),
                "fixed test, 80% power": planned,
                "ratio": round(most / planned, 2),
                "called worse": f"{(verdicts < 0).mean():.1%}",
            }


if __name__ == "__main__":
    run_parts(__doc__, equal=equal, unlike=unlike, gains=gains)
