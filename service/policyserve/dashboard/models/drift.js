// Realised against predicted returns in a model's logged experience, by day and by version.

import { get, modelPath, withQuery } from "../common/api.js";
import { Chart, faded } from "../common/chart.js";
import { h, show, slot } from "../common/dom.js";
import { count, counted, signed, withError } from "../common/format.js";
import { badge, card, hint, row, table } from "../common/widgets.js";

const DAY = 86_400_000;
const RELOAD_PAUSE = 60_000;
const MOST_CHARTED = 8;
const PERIODS = [["", "All time"], ...["90", "30", "7"].map((days) => [days, `Last ${days} days`])];
const REASONS_LEFT_OUT = {
  no_version: "named no version",
  explored: "explored",
  no_prediction: "had no prediction, because the version was deleted or masks were missing",
};

const bias = (drift) => signed(drift.predicted_return - drift.realised_return);

function columnsFor(days, served) {
  const lastDay = new Map(days.map((day) => [day.version, day]));
  return [
    { title: "Version", cell: ({ version }) => row(`v${version}`, version === served && badge("served", "good")) },
    { title: "Episodes", kind: "number secondary", cell: ({ episodes }) => count(episodes) },
    { title: "Predicted", kind: "number", cell: (drift) => withError(drift, "predicted_return") },
    { title: "Realised", kind: "number", cell: (drift) => withError(drift, "realised_return") },
    { title: "Bias", kind: "number", help: "Predicted minus realised discounted return", cell: bias },
    { title: "Last day", kind: "number secondary", cell: ({ version }) => lastDay.get(version).day },
    { title: "Last day's bias", kind: "number", cell: ({ version }) => bias(lastDay.get(version)) },
  ];
}

/** The served version, and then the newest. */
function versionsToChart(versions, served) {
  const newestFirst = versions.map(({ version }) => version).reverse();
  return newestFirst.sort((a, b) => (b === served) - (a === served)).slice(0, MOST_CHARTED);
}

function figure({ versions, days }, served, colours) {
  const traces = versionsToChart(versions, served).flatMap((version) => {
    const own = days.filter((day) => day.version === version);
    const color = colours.of(version);
    const series = (kind, dash, symbol) => ({
      name: `v${version} ${kind}`,
      x: own.map(({ day }) => day),
      y: own.map((day) => day[`${kind}_return`]),
      error_y: { array: own.map((day) => day[`${kind}_return_standard_error`]), color: faded(color, 0.35), width: 0 },
      customdata: own.map((day) => `${withError(day, `${kind}_return`)} over ${counted(day.episodes, "episode")}`),
      hovertemplate: "%{customdata}",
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

function reading({ episodes, steps, versions, left_out: leftOut }) {
  const cut = versions.reduce((sum, drift) => sum + drift.cut_episodes, 0);
  const reasons = Object.entries(REASONS_LEFT_OUT)
    .filter(([reason]) => leftOut[reason] > 0)
    .map(([reason, words]) => `${count(leftOut[reason])} ${words}`);
  return hint(
    `${counted(episodes, "episode")}, ${counted(steps, "step")}.`,
    reasons.length > 0 && ` Not compared: ${reasons.join("; ")}.`,
    cut > 0 && ` For ${counted(cut, "cut episode")}, both figures cover only the steps that were logged.`,
    versions.length > 0 && " A bias that appears and stays suggests that the task has changed.",
    versions.length > MOST_CHARTED && ` The chart has ${MOST_CHARTED} versions: the served one and the newest.`,
  );
}

export class Drift {
  #name;
  #chart;
  #period;
  #summary = slot();
  #totals = slot();
  #loaded = null;

  constructor({ id: name, address, signal }, onPeriod) {
    this.#name = name;
    this.#chart = new Chart("Realised and predicted returns by day", signal);
    this.#period = address.select("days", PERIODS, onPeriod, { "aria-label": "Period" });
    const train = withQuery("#/jobs/new", { source: "experience", model: name });
    const tools = [this.#period, h("a", { class: "button", href: train }, "Train from it")];
    this.element = card("Logged experience", tools, this.#summary, this.#chart.element, this.#totals);
    this.element.hidden = true;
  }

  /** It asks the service seldom, since the answer sums over every episode. */
  async #load(days) {
    if (this.#loaded?.days !== days || Date.now() > this.#loaded.at + RELOAD_PAUSE) {
      const from = days && new Date(Date.now() - (days - 1) * DAY).toISOString().slice(0, 10);
      this.#loaded = { days, experience: await get(`${modelPath(this.#name)}/experience`, { from }), at: Date.now() };
    }
    return this.#loaded.experience;
  }

  async follow({ serving_version: served }) {
    const days = this.#period.value;
    const experience = await this.#load(days);
    const { episodes, versions } = experience;
    this.element.hidden = !episodes && !days;
    show(this.#summary, reading(experience));
    show(this.#totals, versions.length > 0 && table(columnsFor(experience.days, served), versions.toReversed()));
    if (versions.length) await this.#chart.draw((colours) => figure(experience, served, colours));
    else this.#chart.say(episodes ? "Nothing to compare." : "No episode ended in this period.");
  }
}
