// Asks one or two versions the question, and shows what they expect of each action.

import { modelPath, send } from "../common/api.js";
import { Chart } from "../common/chart.js";
import { show, slot } from "../common/dom.js";
import { action, number, percent, shorten } from "../common/format.js";
import { badge, card, facts, hint, notice, problem, row, table } from "../common/widgets.js";
import { distributionsFigure } from "./figures.js";

const MOST_ACTIONS = 20;
const OWN_ACTION = "own";

/** With candidates the reply leaves the policy's own action out, so that takes a query of its own. */
async function ask(model, { version }, layer, { body, candidates }) {
  const query = (more) => send("POST", `${modelPath(model.name)}@${version}/quantiles`, { ...body, ...more });
  const [reply, judged] = await Promise.all([
    query(),
    candidates !== undefined && query({ candidate_actions: candidates }),
  ]);
  const entry = (distribution, label, chosen) => ({ ...distribution, label, chosen, version, layer });
  const own = reply.distributions.map((distribution) => {
    const label = action(distribution.action);
    return model.algorithm === "ddpg"
      ? entry(distribution, OWN_ACTION, true)
      : entry(distribution, label, label === action(reply.action));
  });
  const others = judged
    ? judged.distributions.map((distribution) => entry(distribution, action(distribution.action), false))
    : [];
  return { ...reply, entries: [...own, ...others] };
}

/** In the API's order. Of too many, the chosen actions and those with the best means are kept. */
function labelsToShow(entries) {
  const distinct = (list) => [...new Set(list.map(({ label }) => label))];
  const kept = distinct(entries.toSorted((a, b) => b.chosen - a.chosen || b.mean - a.mean)).slice(0, MOST_ACTIONS);
  const all = distinct(entries);
  return { labels: all.filter((label) => kept.includes(label)), total: all.length };
}

function headline(replies, step) {
  const choices = replies.map((reply) => [`v${reply.version} chooses`, shorten(action(reply.action), 60)]);
  const chosen = replies[0].entries.find((entry) => entry.chosen);
  return facts([
    ...choices,
    [`v${chosen.version} expects`, number(chosen.mean)],
    step && ["Return that followed", number(step.realised_return)],
  ]);
}

const passesOverBetterMean = ({ entries }) => {
  const chosen = entries.find((entry) => entry.chosen);
  return entries.some(({ mean }) => mean > chosen.mean);
};

function caveats(replies, shown, total, byRisk) {
  const unsettled = replies.filter(({ settled }) => !settled).map(({ version }) => `v${version}`);
  const gammas = new Set(replies.map(({ gamma }) => gamma));
  return [
    gammas.size > 1 && notice("These versions discount differently, so their returns do not compare.", "warning"),
    hint(
      `The chosen action is shaded. CVaR is the mean of the worst ${[...new Set(replies.map(({ alpha }) => percent(alpha)))].join(" and ")} of outcomes. `,
      `The discount is ${[...gammas].join(" and ")}. `,
      !byRisk &&
        replies.some((reply) => reply.settled && passesOverBetterMean(reply)) &&
        "A settled version keeps the choices that were evaluated, even where another action's mean comes out higher. ",
      shown < total && `These are the best ${shown} of ${total} actions. `,
      unsettled.length > 0 && `Not settled, so the distributions may lag behind the policy: ${unsettled.join(", ")}.`,
    ),
  ];
}

function numbersTable(entries, labels, severalVersions) {
  const statistic = (title, key, kind = "") => ({ title, kind: `number ${kind}`, cell: (entry) => number(entry[key]) });
  const columns = [
    {
      title: "Action",
      cell: (entry) => row(shorten(action(entry.action), 40), entry.chosen && badge("chosen", "accent")),
    },
    severalVersions && { title: "Version", cell: ({ version }) => `v${version}` },
    statistic("Mean", "mean"),
    statistic("Standard deviation", "std", "secondary"),
    statistic("Value at risk", "value_at_risk", "secondary"),
    statistic("CVaR", "cvar"),
  ];
  return table(
    columns,
    entries.toSorted((a, b) => labels.indexOf(a.label) - labels.indexOf(b.label)),
  );
}

export class Answer {
  #above = slot();
  #below = slot();
  #chart;
  #model;
  #versions;

  numbers = slot();

  constructor(model, versions, signal) {
    this.#model = model;
    this.#versions = versions;
    this.#chart = new Chart("Return distribution of each action", signal);
    this.element = card("Return distributions", [], this.#above, this.#chart.element, this.#below);
  }

  async answer(question) {
    const { step } = question;
    const outcomes = await Promise.allSettled(
      this.#versions.map(async (version, layer) => ask(this.#model, version, layer, question.read())),
    );
    const replies = outcomes.flatMap(({ value }) => value ?? []);
    const failures = this.#failures(outcomes, replies.length > 0);
    if (!replies.length) {
      show(this.#above, failures);
      show(this.#below);
      show(this.numbers);
      return this.#chart.say(null);
    }
    const all = replies.flatMap(({ entries }) => entries);
    const { labels, total } = labelsToShow(all);
    const entries = all.filter(({ label }) => labels.includes(label));
    show(this.#above, failures, headline(replies, step));
    show(this.#below, caveats(replies, labels.length, total, question.byRisk));
    show(this.numbers, card("In numbers", [], numbersTable(entries, labels, replies.length > 1)));
    await this.#chart.draw((colours) => distributionsFigure(entries, labels, step?.realised_return ?? null, colours));
  }

  /** Where one version answered, the other's refusal says whose it is. Otherwise one refusal is enough. */
  #failures(outcomes, someAnswered) {
    const index = outcomes.findIndex(({ reason }) => reason);
    if (index < 0) return null;
    const refusal = problem(outcomes[index].reason);
    if (someAnswered) refusal.prepend(`v${this.#versions[index].version}: `);
    return refusal;
  }
}
