// What must be known before a reply's figures are believed.

import { exactPercent } from "../common/format.js";
import { hint, notice } from "../common/widgets.js";
import { TIE_SHARE } from "./asking.js";

const FIGURES = { mean: "means", cvar: "CVaRs" };
const inWords = new Intl.ListFormat("en");

/** One sentence for each reply that it holds for. */
const about = (replies, holds, words) => replies.filter(holds).map(({ version }) => `v${version} ${words}`);

/** Those that stand above the chart. */
export function warnings(replies) {
  const gammas = new Set(replies.filter(({ imported }) => !imported).map(({ gamma }) => gamma));
  const grave = [
    ...about(
      replies,
      ({ settled }) => settled === false,
      "is not settled. Its distributions are training's rough guesses, and may be far from the returns that follow.",
    ),
    ...about(
      replies,
      ({ familiar }) => familiar === false,
      "has learned from nothing like this observation, so its action and its figures are guesses.",
    ),
    ...(gammas.size > 1 ? ["These versions discount differently, so their returns do not compare."] : []),
  ];
  const plain = [
    ...about(replies, ({ imported }) => imported, "was imported. It gives an action, and has no distributions."),
    ...about(
      replies,
      ({ sentMemory }) => sentMemory === null,
      "remembers earlier steps, and is asked as at an episode's first step, with none before it.",
    ),
  ];
  return [...grave.map((words) => notice(words, "warning")), ...plain.map((words) => notice(words))];
}

function passesOverBetterMean({ entries, settled, ranksBy }) {
  const chosen = entries.find((entry) => entry.chosen);
  const passed = ({ supported, mean }) => supported && mean > chosen.mean;
  return settled && ranksBy === "mean" && chosen.supported && !chosen.tied && entries.some(passed);
}

/** Those that stand below the chart, for replies with distributions. `shown` of `total` actions are drawn. */
export function footnotes(replies, shown, total) {
  const distinct = (read) => inWords.format(new Set(replies.map(read)));
  const has = (holds) => replies.some(({ entries }) => entries.some(holds));
  const sentences = [
    `The chosen action is shaded. CVaR is the mean of the worst ${distinct(({ alpha }) => exactPercent(alpha))} of`,
    `outcomes. The discount is ${distinct(({ gamma }) => String(gamma))}.`,
    has(({ tied }) => tied) &&
      `Actions tie where the highest ${FIGURES[replies[0].ranksBy]} differ by at most ${exactPercent(TIE_SHARE)} of ` +
        "the standard deviation.",
    has(({ supported }) => !supported) && "Where the data hardly holds an action here, nothing is drawn for it.",
    replies.some(passesOverBetterMean) &&
      "A settled version keeps the choices that were evaluated, even where another action's mean comes out higher.",
    shown < total && `These are the best ${shown} of ${total} actions.`,
    ...about(replies, ({ sentMemory }) => sentMemory, "is asked with the memory of the stored episode's earlier steps."),
    ...about(replies, ({ familiar }) => familiar === null, "cannot tell whether the observation is familiar."),
  ];
  return hint(sentences.filter(Boolean).join(" "));
}
