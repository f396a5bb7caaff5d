// Asks one or two versions the question, and shows what they expect of each action.

import { modelPath, query } from "../common/api.js";
import { Chart } from "../common/chart.js";
import { show, slot } from "../common/dom.js";
import { actionAmong, exactPercent, json, number, numberAmong, shorten } from "../common/format.js";
import { actionName } from "../common/labels.js";
import { badge, card, facts, hint, notice, problem, row, table } from "../common/widgets.js";
import { distributionsFigure } from "./figures.js";

const MOST_ACTIONS = 20;
const LONGEST_LABEL = 16;
const OWN_ACTION = "own";

/** With candidates the reply leaves the policy's own action out, so that takes a query of its own. */
async function ask(model, { version }, layer, { body, candidates, step }) {
  const quantiles = (more) => query(`${modelPath(model.name)}@${version}/quantiles`, { ...body, ...more });
  const [reply, judged] = await Promise.all([
    quantiles(),
    candidates !== undefined && quantiles({ candidate_actions: candidates }),
  ]);
  const continuous = model.algorithm === "ddpg";
  const entry = (distribution, key) => {
    const is = (action) => key === (continuous ? OWN_ACTION : json(action));
    // The stored episode is the first version's, and its return says nothing of an action that was not taken.
    const followed = step && layer === 0 && is(step.action) ? step.realised_return : null;
    return { ...distribution, key, chosen: is(reply.action), followed, version, layer };
  };
  const own = reply.distributions.map((each) => entry(each, continuous ? OWN_ACTION : json(each.action)));
  const others = judged ? judged.distributions.map((each) => entry(each, json(each.action))) : [];
  return { ...reply, byRisk: Boolean(body.risk), entries: [...own, ...others] };
}

/** A format for actions that are shown together, by their labels where they have them. */
function namesAmong(space, entries) {
  const write = actionAmong(entries.map(({ action }) => action));
  return (action) => actionName(space, action, write);
}

/** Gives each action a row, in the API's order. Of too many, the notable ones and those with the best means are kept. */
function arrange(space, all) {
  const distinct = (list) => [...new Set(list.map(({ key }) => key))];
  const notable = ({ chosen, followed }) => chosen || followed !== null;
  const kept = distinct(all.toSorted((a, b) => notable(b) - notable(a) || b.mean - a.mean)).slice(0, MOST_ACTIONS);
  const keys = distinct(all).filter((key) => kept.includes(key));
  const entries = keys.flatMap((key, row) => all.filter((each) => each.key === key).map((each) => ({ ...each, row })));
  const write = namesAmong(space, entries);
  const names = keys.map((key) => (key === OWN_ACTION ? key : write(JSON.parse(key))));
  // Shortened names may read alike, so a number then ties the chart's rows to the table's.
  const numbered = names.some((name) => name.length > LONGEST_LABEL);
  const prefix = (row) => (numbered ? `${row + 1}: ` : "");
  return {
    entries: entries.map((each) => ({ ...each, name: prefix(each.row) + write(each.action) })),
    labels: names.map((name, row) => prefix(row) + shorten(name, LONGEST_LABEL)),
    total: distinct(all).length,
  };
}

function headline(space, replies) {
  const write = namesAmong(space, replies);
  const choices = replies.map((reply) => [`v${reply.version} chooses`, shorten(write(reply.action), 60)]);
  const { version, mean, followed } = replies[0].entries.find((entry) => entry.chosen);
  return facts([
    ...choices,
    [`v${version} expects`, number(mean)],
    followed !== null && [`Followed v${version}'s action`, number(followed)],
  ]);
}

const passesOverBetterMean = ({ entries }) => {
  const chosen = entries.find((entry) => entry.chosen);
  return entries.some(({ mean }) => mean > chosen.mean);
};

function caveats(replies, shown, total) {
  const unsettled = replies.filter(({ settled }) => !settled).map(({ version }) => `v${version}`);
  const gammas = new Set(replies.map(({ gamma }) => gamma));
  const tails = new Set(replies.map(({ alpha }) => exactPercent(alpha)));
  return [
    gammas.size > 1 && notice("These versions discount differently, so their returns do not compare.", "warning"),
    hint(
      `The chosen action is shaded. CVaR is the mean of the worst ${[...tails].join(" and ")} of outcomes. `,
      `The discount is ${[...gammas].join(" and ")}. `,
      replies.some((reply) => reply.settled && !reply.byRisk && passesOverBetterMean(reply)) &&
        "A settled version keeps the choices that were evaluated, even where another action's mean comes out higher. ",
      shown < total && `These are the best ${shown} of ${total} actions. `,
      unsettled.length > 0 && `Not settled, so the distributions may lag behind the policy: ${unsettled.join(", ")}.`,
    ),
  ];
}

function numbersTable(entries, severalVersions) {
  const statistic = (title, key, kind = "") => {
    const write = numberAmong(entries.map((entry) => entry[key]));
    return { title, kind: `number ${kind}`, cell: (entry) => write(entry[key]) };
  };
  const columns = [
    { title: "Action", cell: (entry) => row(entry.name, entry.chosen && badge("chosen", "accent")) },
    severalVersions && { title: "Version", cell: ({ version }) => `v${version}` },
    statistic("Mean", "mean"),
    statistic("Standard deviation", "std", "secondary"),
    statistic("Value at risk", "value_at_risk", "secondary"),
    statistic("CVaR", "cvar"),
  ];
  return table(columns, entries);
}

/** Where one version answered, the other's refusal says whose it is. Otherwise one refusal is enough. */
function failure(outcomes, versions) {
  const index = outcomes.findIndex(({ reason }) => reason);
  if (index < 0) return null;
  const refusal = problem(outcomes[index].reason);
  if (outcomes.some(({ value }) => value)) refusal.prepend(`v${versions[index].version}: `);
  return refusal;
}

export class Answer {
  #above = slot();
  #below = slot();
  #chart;
  #model;

  numbers = slot();

  constructor(model, signal) {
    this.#model = model;
    this.#chart = new Chart("Return distribution of each action", signal);
    this.element = card("Return distributions", [], this.#above, this.#chart.element, this.#below);
  }

  /** Shows why there is no answer, in place of the last one. */
  refuse(reason) {
    show(this.#above, reason);
    show(this.#below);
    show(this.numbers);
    this.#chart.say(null);
  }

  async answer(question, versions) {
    const outcomes = await Promise.allSettled(
      versions.map(async (version, layer) => ask(this.#model, version, layer, question.read())),
    );
    const replies = outcomes.flatMap(({ value }) => value ?? []);
    if (!replies.length) return this.refuse(failure(outcomes, versions));
    const space = this.#model.action_space;
    const { entries, labels, total } = arrange(space, replies.flatMap((reply) => reply.entries));
    show(this.#above, failure(outcomes, versions), headline(space, replies));
    show(this.#below, caveats(replies, labels.length, total));
    show(this.numbers, card("In numbers", [], numbersTable(entries, replies.length > 1)));
    await this.#chart.draw((colours) => distributionsFigure(entries, labels, colours));
  }
}
