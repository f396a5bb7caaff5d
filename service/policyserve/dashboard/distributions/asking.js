// Asks a version the question, and turns its reply into one entry for each action.

import { modelPath, query } from "../common/api.js";
import { json } from "../common/format.js";

export const OWN_ACTION = "own";
/** Figures tie where they differ by at most this share of the standard deviation. */
export const TIE_SHARE = 0.01;

/** The distributions that share the highest figure. There is no tie of one. */
function tiedAmong(distributions, figure) {
  const known = distributions.filter(({ supported }) => supported);
  const [top] = known.toSorted((a, b) => b[figure] - a[figure]);
  const close = known.filter((each) => top[figure] - each[figure] <= TIE_SHARE * Math.max(top.std, each.std));
  return new Set(close.map(({ action }) => json(action))).size > 1 ? close : [];
}

/** The first `layer` is the version whose stored episode the step is from. A memory suits any version of the model. */
export async function ask(model, { version, imported, requires_memory: remembers }, layer, question) {
  const { body, alpha, candidates, step } = question;
  const earlier = step?.step > 0 ? step.memory : null;
  const memory = remembers ? (earlier ?? null) : undefined;
  const post = (route, more) => query(`${modelPath(model.name)}@${version}/${route}`, { ...body, memory, ...more });
  if (imported) return { ...(await post("act")), imported, entries: [] };

  // With candidates the reply leaves the policy's own action out, so that takes a query of its own.
  const [reply, judged] = await Promise.all([
    post("quantiles", { alpha }),
    candidates !== undefined && post("quantiles", { alpha, candidate_actions: candidates, risk: undefined }),
  ]);
  const continuous = model.algorithm === "ddpg";
  const distributions = [...reply.distributions, ...(judged ? judged.distributions : [])];
  const ranksBy = body.risk ? "cvar" : "mean";
  const tied = tiedAmong(distributions, ranksBy);
  const entries = distributions.map((each) => {
    const own = continuous && reply.distributions.includes(each);
    const is = (action) => json(action) === json(each.action);
    // A continuous action differs by rounding from the stored one, and is another one altogether under `risk`.
    const taken = step && (continuous ? own && (!body.risk || is(step.action)) : is(step.action));
    return {
      ...each,
      key: own ? OWN_ACTION : json(each.action),
      chosen: continuous ? own : is(reply.action),
      tied: tied.includes(each),
      followed: layer === 0 && taken ? step.realised_return : null,
      settled: reply.settled,
      version,
      layer,
    };
  });
  return { ...reply, ranksBy, entries, sentMemory: memory };
}
