// Realised against predicted returns in a model's logged experience, by day and by version.

import { get, modelPath, withQuery } from "../common/api.js";
import { Chart } from "../common/chart.js";
import { h, show, slot } from "../common/dom.js";
import { count, number, signed, withError } from "../common/format.js";
import { card, hint, select, table } from "../common/widgets.js";

const DAY = 86_400_000;
const MOST_CHARTED = 8;
const PERIODS = [["", "All time"], ...[90, 30, 7].map((days) => [days, `Last ${days} days`])];
const NOTHING_TO_COMPARE =
  "Nothing to compare: that takes episodes that name the version that acted, and did not explore.";

const gap = (drift) => signed(drift.realised_return - drift.predicted_return);

function columnsFor(days) {
  const lastDay = new Map(days.map((day) => [day.version, day]));
  return [
    { title: "Version", cell: ({ version }) => `v${version}` },
    { title: "Episodes", kind: "number secondary", cell: ({ episodes }) => count(episodes) },
    { title: "Predicted", kind: "number", cell: (drift) => number(drift.predicted_return) },
    { title: "Realised", kind: "number", cell: (drift) => withError(drift, "realised_return") },
    { title: "Gap", kind: "number", help: "Realised minus predicted", cell: gap },
    { title: "Last day", kind: "number secondary", cell: ({ version }) => lastDay.get(version).day },
    { title: "Last day's gap", kind: "number", cell: ({ version }) => gap(lastDay.get(version)) },
  ];
}

function figure({ versions, days }, colours) {
  const traces = versions
    .slice(-MOST_CHARTED)
    .reverse()
    .flatMap(({ version }, index) => {
      const own = days.filter((day) => day.version === version);
      const color = colours.series(index);
      const series = (kind, dash, symbol) => ({
        name: `v${version} ${kind}`,
        x: own.map(({ day }) => day),
        y: own.map((day) => day[`${kind}_return`]),
        customdata: own.map(({ episodes }) => episodes),
        hovertemplate: "%{y:.4~g} over %{customdata} episodes",
        mode: "lines+markers",
        line: { color, dash, width: 2 },
        marker: { symbol, size: 6 },
      });
      return [series("realised", "solid", "circle"), series("predicted", "dot", "circle-open")];
    });
  const times = days.map(({ day }) => Date.parse(day));
  const [first, last] = [times.reduce((a, b) => Math.min(a, b)), times.reduce((a, b) => Math.max(a, b))];
  // Left alone, Plotly marks hours on a short span, and milliseconds around a single day.
  const short = last - first < 5 * DAY && {
    dtick: DAY,
    range: [first - DAY / 2, last + DAY / 2].map((at) => new Date(at).toISOString()),
  };
  return {
    traces,
    x: { title: "Day (UTC)", type: "date", tickformat: "%b %-d", hoverformat: "%Y-%m-%d", ...short },
    y: { title: "Discounted return" },
    hovermode: "x unified",
  };
}

/** It reads the experience only when asked, since that sums over every episode. */
export class Drift {
  #name;
  #chart;
  #period;
  #summary = slot();
  #totals = slot();

  constructor(name, signal, onPeriod) {
    this.#name = name;
    this.#chart = new Chart("Realised and predicted returns by day", signal);
    this.#period = select(PERIODS, { "aria-label": "Period", onchange: onPeriod });
    const train = withQuery("#/jobs/new", { source: "experience", model: name });
    const tools = [this.#period, h("a", { class: "button", href: train }, "Train from it")];
    this.element = card("Logged experience", tools, this.#summary, this.#chart.element, this.#totals);
    this.element.hidden = true;
  }

  async load() {
    const days = this.#period.value;
    const from = days && new Date(Date.now() - (days - 1) * DAY).toISOString().slice(0, 10);
    const experience = await get(`${modelPath(this.#name)}/experience`, { from });
    const { episodes, steps, versions } = experience;
    this.element.hidden = !episodes && !days;
    const reading = versions.length > 0 && " A gap that opens and stays open suggests that the task has changed.";
    show(this.#summary, hint(`${count(episodes)} episodes, ${count(steps)} steps.`, reading));
    show(this.#totals, versions.length > 0 && table(columnsFor(experience.days), versions.toReversed()));
    if (versions.length) await this.#chart.draw((colours) => figure(experience, colours));
    else this.#chart.say(episodes ? NOTHING_TO_COMPARE : "No episode ended in this period.");
  }
}
