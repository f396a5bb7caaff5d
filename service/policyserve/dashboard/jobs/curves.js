// The learning curves of one job or of several.

import { getAll } from "../common/api.js";
import { Chart, faded, horizontalLine } from "../common/chart.js";
import { card } from "../common/widgets.js";
import { hasEnded, unitOf } from "./parts.js";

const MEASURES = { evaluation_return: "Evaluation return", train_return: "Training return", loss: "Loss" };
const CLOCKS = { step: "By step", train_seconds: "By training time" };
const MOST_MARKERS = 60;

function line(points, clock, measure, colour) {
  const known = points.filter((point) => point[measure] !== null);
  return {
    x: known.map((point) => point[clock]),
    y: known.map((point) => point[measure]),
    // Many whiskers would hide the curve. Unseen, they still give the hover label its standard error.
    error_y: {
      array: known.map((point) => point[`${measure}_standard_error`] ?? null),
      visible: measure === "evaluation_return",
      color: known.length > MOST_MARKERS ? "transparent" : colour,
      thickness: 1,
      width: 0,
    },
    mode: known.length > MOST_MARKERS ? "lines" : "lines+markers",
    line: { color: colour, width: 2 },
    marker: { size: 5 },
  };
}

export class Curves {
  #jobs = [];
  #loaded = new Map();
  #address;
  #measure;
  #clock;
  #chart;

  constructor({ address, signal }) {
    const redraw = () => this.#draw();
    this.#address = address;
    this.#measure = address.select("measure", Object.entries(MEASURES), redraw, { "aria-label": "Measure" });
    this.#clock = address.select("by", Object.entries(CLOCKS), redraw, { "aria-label": "Horizontal axis" });
    this.#chart = new Chart("Learning curves", signal);
    this.element = card("Learning curves", [this.#measure, this.#clock], this.#chart.element);
  }

  async follow(jobs) {
    const curves = await Promise.all(jobs.map((job) => this.#load(job)));
    const undecided = !this.#jobs.length && !this.#address.get("measure");
    this.#loaded = new Map(curves.map((curve) => [curve.job.id, curve]));
    this.#jobs = jobs;
    // Without an environment there are no returns to show.
    if (undecided && jobs.length && jobs.every((job) => job.env === null)) this.#measure.value = "loss";
    await this.#draw();
  }

  async #load(job) {
    const known = this.#loaded.get(job.id);
    // A job that starts again from a snapshot rewrites its points from there on.
    const continues = known && ["state", "restarts", "ended_at"].every((name) => known.job[name] === job[name]);
    const kept = continues && known.job.step <= job.step ? known.points : [];
    if (continues && hasEnded(job)) return known;
    return { job, points: [...kept, ...(await getAll(`jobs/${job.id}/metrics`, kept.at(-1)?.step))] };
  }

  #traces(colours) {
    const [measure, clock] = [this.#measure.value, this.#clock.value];
    const curves = [...this.#loaded.values()];
    const lines = curves.map(({ job, points }) => ({
      ...line(points, clock, measure, colours.of(job.id)),
      key: `job ${job.id}`,
      name: `#${job.id} ${job.model}`,
    }));
    if (curves.length > 1 || measure !== "evaluation_return") return lines;
    const [{ job, points }] = curves;
    const training = line(points, clock, "train_return", faded(colours.muted, 0.45));
    return [
      { ...training, key: `training of job ${job.id}`, name: "training, with exploration", mode: "lines" },
      { ...lines[0], name: "evaluation" },
    ];
  }

  #draw() {
    const [jobs, measure] = [this.#jobs, this.#measure.value];
    if (!jobs.length) return this.#chart.say("Tick jobs below to lay their curves over each other.");
    if (![...this.#loaded.values()].some(({ points }) => points.some((point) => point[measure] !== null))) {
      const when = jobs.every(hasEnded) ? "was recorded" : "yet";
      return this.#chart.say(`No ${MEASURES[measure].toLowerCase()} ${when}.`);
    }
    const isLoss = measure === "loss";
    const targets = new Set(isLoss ? [] : jobs.map((job) => job.target_return).filter((target) => target !== null));
    const units = [...new Set(jobs.map(unitOf))].join(" or ");
    return this.#chart.draw((colours) => ({
      traces: this.#traces(colours),
      x: { title: this.#clock.value === "step" ? units : "Seconds of training", rangemode: "tozero" },
      y: isLoss ? { title: "Loss", type: "log" } : { title: "Return per episode" },
      shapes: [...targets].map((target) => horizontalLine(target, colours.good, "target")),
      hovermode: "x unified",
    }));
  }
}
