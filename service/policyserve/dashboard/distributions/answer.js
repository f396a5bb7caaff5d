// Shows what one or two versions expect of each action.

import { Chart } from "../common/chart.js";
import { show, slot } from "../common/dom.js";
import { actionAmong, NOTHING, number, numberAmong, shorten } from "../common/format.js";
import { actionName } from "../common/labels.js";
import { predicted, ROUGH_FIGURES, unsettledBadge } from "../common/settling.js";
import { badge, card, facts, hint, problem, row, table } from "../common/widgets.js";
import { ask, OWN_ACTION } from "./asking.js";
import { footnotes, warnings } from "./caveats.js";
import { distributionsFigure, UNSUPPORTED } from "./figures.js";

const MOST_ACTIONS = 20;
const LONGEST_LABEL = 16;
const LONGEST_HEADLINE = 60;

/** A format for actions that are shown together, by their labels where they have them. */
function namesAmong(space, entries) {
  const write = actionAmong(entries.map(({ action }) => action));
  return (action) => actionName(space, action, write);
}

/** Gives each action a row, in the API's order. Of too many, the notable ones and those with the best means are kept. */
function arrange(space, all) {
  const distinct = (list) => [...new Set(list.map(({ key }) => key))];
  const notable = ({ chosen, followed }) => chosen || followed !== null;
  const byMerit = (a, b) => notable(b) - notable(a) || b.supported - a.supported || b.mean - a.mean;
  const kept = distinct(all.toSorted(byMerit)).slice(0, MOST_ACTIONS);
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

function choiceOf({ version, action, entries }, write) {
  const name = shorten(write(action), LONGEST_HEADLINE);
  const rivals = entries.some(({ chosen, tied }) => chosen && tied) ? entries.filter((e) => e.tied && !e.chosen) : [];
  const tie = `in a tie with ${rivals.map((rival) => write(rival.action)).join(", ")}`;
  return [`v${version} chooses`, [name, rivals.length > 0 && hint(shorten(tie, LONGEST_HEADLINE))]];
}

function headline(space, replies) {
  const write = namesAmong(space, replies.flatMap((reply) => [reply, ...reply.entries.filter(({ tied }) => tied)]));
  const choices = replies.map((reply) => choiceOf(reply, write));
  const first = replies.flatMap(({ entries }) => entries).find(({ chosen }) => chosen);
  if (!first) return facts(choices);
  const { version, supported, settled, mean, followed } = first;
  return facts([
    ...choices,
    [`v${version} expects`, supported ? predicted(number(mean), settled) : UNSUPPORTED],
    followed !== null && [`Followed v${version}'s action`, number(followed)],
  ]);
}

function numbersCard(entries, severalVersions) {
  const known = entries.filter(({ supported }) => supported);
  const statistic = (title, key, kind = "", unknown = NOTHING) => {
    const write = numberAmong(known.map((entry) => entry[key]));
    const cell = (entry) => (entry.supported ? predicted(write(entry[key]), entry.settled) : unknown);
    return { title, kind: `number ${kind}`, cell };
  };
  const rough = entries.some(({ settled }) => !settled);
  const versionOf = ({ version, settled }) => row(`v${version}`, !settled && unsettledBadge());
  const actionOf = ({ name, chosen, tied }) => row(name, chosen && badge("chosen", "accent"), tied && badge("tie"));
  const columns = [
    { title: "Action", cell: actionOf },
    (severalVersions || rough) && { title: "Version", cell: versionOf },
    statistic("Mean", "mean", "", UNSUPPORTED),
    statistic("Standard deviation", "std", "secondary"),
    statistic("Value at risk", "value_at_risk", "secondary"),
    statistic("CVaR", "cvar"),
  ];
  return card("In numbers", [], table(columns, entries), rough && hint(ROUGH_FIGURES));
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

  /** Shows only this, in place of the last answer. */
  say(...content) {
    show(this.#above, content);
    show(this.#below);
    show(this.numbers);
    this.#chart.say(null);
  }

  async answer(question, versions) {
    const outcomes = await Promise.allSettled(
      versions.map(async (version, layer) => ask(this.#model, version, layer, question.read())),
    );
    const replies = outcomes.flatMap(({ value }) => value ?? []);
    if (!replies.length) return this.say(failure(outcomes, versions));
    const space = this.#model.action_space;
    const above = [failure(outcomes, versions), warnings(replies), headline(space, replies)];
    const judging = replies.filter(({ imported }) => !imported);
    if (!judging.length) return this.say(above);
    const { entries, labels, total } = arrange(space, replies.flatMap((reply) => reply.entries));
    show(this.#above, above);
    show(this.#below, footnotes(judging, labels.length, total));
    show(this.numbers, numbersCard(entries, replies.length > 1));
    if (entries.some(({ supported }) => supported)) {
      await this.#chart.draw((colours) => distributionsFigure(entries, labels, colours));
    } else {
      this.#chart.say("The data hardly holds any of these actions here, so there is nothing to draw.");
    }
  }
}
