// A model's canaries: the evidence of one over time, and a list of the newest.

import { canaryPath, get, modelPath } from "../common/api.js";
import { Chart, faded, horizontalLine } from "../common/chart.js";
import { button, link, show, slot } from "../common/dom.js";
import { count, counted, exactPercent, range, time, withError } from "../common/format.js";
import { badge, card, facts, hint, notice, row, table } from "../common/widgets.js";
import { endCanaryButton, PROMOTIONS } from "./canary_buttons.js";
import { difference, TONES, verdictBadge } from "./verdict.js";

const MOST_LISTED = 10;
const CLOCKS = [
  ["", "By episodes"],
  ["time", "By time"],
];
const STATE_TONES = { running: "accent", promoted: "good", rejected: "bad" };
const READING =
  "An episode counts once its reward window has ended. " +
  "The interval holds the true difference with 95% confidence, however often it is read.";

const pairing = ({ version, baseline_version: baseline }) => `v${version} against v${baseline}`;
const stateBadge = ({ state }) => badge(state, STATE_TONES[state]);

/** The newest ones, and any older one that still runs. */
async function canariesOf({ name, canaries: running }) {
  const { items } = await get(`${modelPath(name)}/canaries`, { limit: MOST_LISTED });
  const unlisted = Object.keys(running).filter((alias) => !items.some((canary) => canary.alias === alias));
  return [...items, ...(await Promise.all(unlisted.map((alias) => get(canaryPath(name, alias)))))];
}

function terms(canary) {
  const { alias, share, promote, job, started_at: started, ended_at: ended } = canary;
  return hint(
    `${exactPercent(share)} of the episodes of ${alias}, from ${time(started)}${ended ? ` to ${time(ended)}` : ""}. `,
    job !== null && ["It was opened by ", link(`#/jobs/${job}`, `job ${job}`), ". "],
    !ended && `Promotion: ${PROMOTIONS[promote].toLowerCase()}. `,
    READING,
  );
}

function standing(canary) {
  const arm = (name) => [withError(canary, `${name}_return`), hint(counted(canary[`${name}_episodes`], "episode"))];
  return facts([
    ["Versions", row(pairing(canary), stateBadge(canary))],
    [`Canary's return, v${canary.version}`, arm("canary")],
    [`Baseline's return, v${canary.baseline_version}`, arm("baseline")],
    ["Difference, 95% interval", difference(canary)],
    ["Verdict", verdictBadge(canary)],
  ]);
}

function figure(canary, byTime, colours) {
  const colour = colours.series[0];
  const known = canary.history.filter((point) => point.difference !== null);
  const bounded = known.filter((point) => point.interval);
  const xOf = (points) => points.map((point) => (byTime ? point.at : point.episodes));
  const edge = (name, end) => ({
    name,
    x: xOf(bounded),
    y: bounded.map((point) => point.interval[end]),
    // A band through one point has no width.
    mode: bounded.length > 1 ? "lines" : "markers",
    marker: { symbol: "line-ew-open", size: 12, color: colour },
    line: { color: faded(colour, 0.4), width: 1 },
    hoverinfo: "skip",
    legendgroup: "interval",
  });
  const bounds = ({ interval }) => (interval ? range(interval) : "no interval yet");
  return {
    traces: [
      { ...edge("lower end", 0), showlegend: false },
      { ...edge("95% interval", 1), fill: "tonexty", fillcolor: faded(colour, 0.16) },
      {
        name: "difference",
        x: xOf(known),
        y: known.map((point) => point.difference),
        customdata: known.map((point) => `${bounds(point)}, ${count(point.episodes)} episodes, ${time(point.at)}`),
        hovertemplate: "%{y} (%{customdata})<extra></extra>",
        mode: "lines+markers",
        marker: { size: 4 },
        line: { color: colour, width: 2 },
      },
    ],
    x: byTime ? { title: "Time (UTC)", type: "date" } : { title: "Episodes of both versions", rangemode: "tozero" },
    y: { title: `Return of v${canary.version} less v${canary.baseline_version}` },
    shapes: [horizontalLine(0, colours.muted)],
    height: 260,
  };
}

export class Canaries {
  #address;
  #onChange;
  #clock;
  #chart;
  #tools = slot();
  #above = slot();
  #below = slot();

  constructor({ address, signal }, onChange) {
    this.#address = address;
    this.#onChange = onChange;
    this.#clock = address.select("by", CLOCKS, onChange, { "aria-label": "Horizontal axis" });
    this.#chart = new Chart("Evidence of the canary over time", signal);
    this.element = card("Canary", [this.#clock, this.#tools], this.#above, this.#chart.element, this.#below);
    this.element.hidden = true;
  }

  /** Null goes back to the newest that runs. */
  open(id) {
    this.#address.set({ canary: id });
    return this.#onChange();
  }

  #list(canaries, shown) {
    const opener = ({ id }) => row(button("Show", () => this.open(id), { disabled: id === shown.id }));
    const columns = [
      { title: "Canary", cell: pairing },
      { title: "Alias", cell: ({ alias }) => alias },
      { title: "State", cell: stateBadge },
      { title: "Started", kind: "secondary", cell: ({ started_at: at }) => time(at) },
      { title: "Episodes", kind: "number secondary", cell: ({ episodes }) => count(episodes) },
      { title: "Difference", kind: "number", help: "In mean return, with its 95% interval", cell: difference },
      { title: "", kind: "buttons", cell: opener },
    ];
    return table(columns, canaries, ({ id }) => id);
  }

  async follow(model) {
    const canaries = await canariesOf(model);
    this.element.hidden = !canaries.length;
    if (!canaries.length) return;
    const canary =
      canaries.find(({ id }) => String(id) === this.#address.get("canary")) ??
      canaries.find(({ state }) => state === "running") ??
      canaries[0];
    const tone = canary.verdict !== "unknown" && TONES[canary.verdict];
    show(this.#tools, canary.state === "running" && endCanaryButton(canary, this.#onChange));
    show(this.#above, standing(canary), notice(canary.reason, tone));
    show(this.#below, terms(canary), canaries.length > 1 && this.#list(canaries, canary));
    if (canary.difference === null) return this.#chart.say("There is no difference to draw until each has an episode.");
    const byTime = this.#clock.value === "time";
    await this.#chart.draw((colours) => figure(canary, byTime, colours));
  }
}
