// Realised against predicted returns in a model's logged experience, by day and by version.

import { get, modelPath, withQuery } from "../common/api.js";
import { Chart, faded, verticalLine } from "../common/chart.js";
import { h, show, slot } from "../common/dom.js";
import { count, counted, number, range, signed, withError } from "../common/format.js";
import { predicted, predictedName, ROUGH_FIGURES } from "../common/settling.js";
import { badge, card, hint, notice, row, table } from "../common/widgets.js";

const DAY = 86_400_000;
const MOST_CHARTED = 8;
const PERIODS = [["", "All time"], ...["90", "30", "7"].map((days) => [days, `Last ${days} days`])];
const REASONS_LEFT_OUT = {
  no_version: "named no version",
  explored: "explored",
  no_prediction: "had no prediction, because the version was imported or deleted, or masks were missing",
};

/** The API's gap is realised minus predicted, and a bias is the opposite all through the dashboard. */
function bias({ gap, gap_interval: ends }, settled) {
  return [predicted(signed(-gap), settled), hint(ends ? range([-ends[1], -ends[0]]) : "no interval yet")];
}

function change({ changed, changed_on: day }) {
  if (changed === null) return "cannot tell yet";
  return changed ? badge(`on ${day}`, "warning") : "none found";
}

function changeNotice({ version, changed_on: day, change: size }) {
  const moved = `${size < 0 ? "fallen" : "risen"} by ${number(Math.abs(size))}`;
  return notice(`Since ${day}, the realised returns of v${version} have ${moved} against its predictions.`, "warning");
}

function columnsFor(days, ranking) {
  const lastDay = new Map(days.map((day) => [day.version, day]));
  const served = ranking.model.serving_version;
  const settled = ({ version }) => ranking.isSettled(version);
  return [
    { title: "Version", cell: ({ version }) => row(`v${version}`, version === served && badge("served", "good")) },
    { title: "Episodes", kind: "number secondary", cell: ({ episodes }) => count(episodes) },
    { title: "Predicted", kind: "number", cell: (drift) => predicted(number(drift.predicted_return), settled(drift)) },
    { title: "Realised", kind: "number", cell: (drift) => withError(drift, "realised_return") },
    {
      title: "Bias",
      kind: "number",
      help: "Predicted minus realised discounted return, with its 95% interval",
      cell: (drift) => bias(drift, settled(drift)),
    },
    { title: "Last day", kind: "number secondary", cell: ({ version }) => lastDay.get(version).day },
    { title: "Last day's bias", kind: "number", cell: (drift) => bias(lastDay.get(drift.version), settled(drift)) },
    { title: "Change", help: "Whether the bias has changed by more than chance explains", cell: change },
  ];
}

/** The served version, and then the newest. */
function versionsToChart(versions, served) {
  const isServed = ({ version }) => version === served;
  return versions.toReversed().sort((a, b) => isServed(b) - isServed(a)).slice(0, MOST_CHARTED);
}

const marginOf = ({ realised_return_interval: ends }) => ends && (ends[1] - ends[0]) / 2;

function figure({ versions, days }, ranking, colours) {
  const charted = versionsToChart(versions, ranking.model.serving_version);
  const traces = charted.flatMap(({ version }) => {
    const own = days.filter((day) => day.version === version);
    const color = colours.of(version);
    const series = (kind, dash, symbol) => ({
      name: predictedName(`v${version} ${kind}`, kind === "realised" || ranking.isSettled(version)),
      x: own.map(({ day }) => day),
      y: own.map((day) => day[`${kind}_return`]),
      customdata: own.map((day) => `${withError(day, `${kind}_return`)} over ${counted(day.episodes, "episode")}`),
      hovertemplate: "%{customdata}",
      mode: "lines+markers",
      line: { color, dash, width: 2 },
      marker: { symbol, size: 6 },
    });
    const whiskers = { array: own.map(marginOf), color: faded(color, 0.35), width: 0 };
    return [{ ...series("realised", "solid", "circle"), error_y: whiskers }, series("predicted", "dot", "circle-open")];
  });
  const changeLine = ({ version, changed_on: day }) => ({
    ...verticalLine(day, { color: colours.of(version), width: 1, dash: "dash" }),
    label: { text: `v${version} changed`, textposition: "end", textangle: 0, xanchor: "left", yanchor: "top" },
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
    shapes: charted.filter(({ changed }) => changed).map(changeLine),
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
    versions.length > 0 && " Whiskers are 95% intervals. A steady bias is a fault of the prediction, and no drift.",
    versions.length > MOST_CHARTED && ` The chart has ${MOST_CHARTED} versions: the served one and the newest.`,
  );
}

export class Drift {
  #name;
  #chart;
  #period;
  #summary = slot();
  #totals = slot();

  constructor({ id: name, address, signal }, onPeriod) {
    this.#name = name;
    this.#chart = new Chart("Realised and predicted returns by day", signal);
    this.#period = address.select("days", PERIODS, onPeriod, { "aria-label": "Period" });
    const train = withQuery("#/jobs/new", { source: "experience", model: name });
    const tools = [this.#period, h("a", { class: "button", href: train }, "Train from it")];
    this.element = card("Logged experience", tools, this.#summary, this.#chart.element, this.#totals);
    this.element.hidden = true;
  }

  /** The model's experience in the chosen period. */
  load() {
    const days = this.#period.value;
    const from = days && new Date(Date.now() - (days - 1) * DAY).toISOString().slice(0, 10);
    return get(`${modelPath(this.#name)}/experience`, { from });
  }

  async draw(experience, ranking) {
    const { episodes, versions, days } = experience;
    const newestFirst = versions.toReversed();
    const changes = versionsToChart(versions, ranking.model.serving_version).filter(({ changed }) => changed);
    this.element.hidden = !episodes && !this.#period.value;
    show(this.#summary, changes.map(changeNotice), reading(experience));
    show(
      this.#totals,
      versions.length > 0 && table(columnsFor(days, ranking), newestFirst),
      versions.some(({ version }) => !ranking.isSettled(version)) && hint(ROUGH_FIGURES),
    );
    if (versions.length) await this.#chart.draw((colours) => figure(experience, ranking, colours));
    else this.#chart.say(episodes ? "Nothing to compare." : "No episode ended in this period.");
  }
}
