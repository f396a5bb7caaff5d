// All jobs, and the curves of those that are ticked.

import { get, nullIfMissing } from "../common/api.js";
import { h, link, show, slot } from "../common/dom.js";
import { duration } from "../common/format.js";
import { keepFresh, Pager } from "../common/live.js";
import { card, empty, heading, row, table } from "../common/widgets.js";
import { jobButtons } from "./buttons.js";
import { Curves } from "./curves.js";
import { bestReturn, pauseFor, progress, STATE_TONES, stateBadge } from "./parts.js";

const MOST_TICKED_AT_FIRST = 4;

/** Returns in different environments do not belong on one axis. */
function newestAlike(jobs) {
  const newest = jobs.find((job) => job.env !== null && job.state !== "failed") ?? jobs[0];
  const alike = jobs.filter((job) => job.env === newest.env && job.source === newest.source);
  return alike
    .slice(0, MOST_TICKED_AT_FIRST)
    .map((job) => job.id)
    .reverse();
}

/** A ticked job may be on another page, or deleted by now. */
async function find(ids, listed) {
  const found = ids.map((id) => listed.find((job) => job.id === id) ?? get(`jobs/${id}`).catch(nullIfMissing));
  return (await Promise.all(found)).filter(Boolean);
}

function jobsTable(jobs, ticked, tick, refresh) {
  const checkbox = (job) =>
    h("input", {
      type: "checkbox",
      checked: ticked.includes(job.id),
      "aria-label": `Chart job ${job.id}`,
      onchange: (event) => tick(job, event.target.checked),
    });
  const columns = [
    { title: "Job", cell: (job) => row(checkbox(job), link(`#/jobs/${job.id}`, `#${job.id} ${job.model}`)) },
    { title: "State", cell: stateBadge },
    { title: "Learns from", kind: "secondary", cell: (job) => (job.source === "experience" ? "experience" : job.env) },
    { title: "Steps", kind: "number secondary", cell: progress },
    { title: "Best return", kind: "number", cell: bestReturn },
    { title: "Training", kind: "number secondary", cell: (job) => duration(job.train_seconds) },
    { title: "", kind: "buttons", cell: (job) => row(jobButtons(job, refresh, () => tick(job, false))) },
  ];
  return table(columns, jobs, (job) => job.id);
}

export async function jobsView(view) {
  const { address } = view;
  const curves = new Curves(view);
  const list = slot();
  const refresh = keepFresh(view, draw);
  const pager = new Pager("jobs", address, refresh);
  const states = [["", "Every state"], ...Object.keys(STATE_TONES).map((name) => [name, name])];
  const state = address.select("state", states, filter, { "aria-label": "State" });
  let chosen = address.get("chart")?.split("-").map(Number).filter(Number.isInteger);
  let ticked = [];

  function filter() {
    pager.rewind();
    refresh();
  }

  function tick(job, wanted) {
    chosen = ticked = [...ticked.filter((id) => id !== job.id), ...(wanted ? [job.id] : [])];
    address.set({ chart: chosen.join("-") || "none" });
    return refresh();
  }

  async function draw() {
    const { items, buttons } = await pager.load({ state: state.value });
    const asked = (ticked = chosen ?? newestAlike(items));
    const none = state.value
      ? `No job is ${state.value}.`
      : ["No jobs yet. ", link("#/jobs/new", "Start the first one.")];
    show(list, items.length ? jobsTable(items, ticked, tick, refresh) : empty(none), buttons);
    const charted = await find(asked, items);
    if (chosen === asked) chosen = ticked = charted.map((job) => job.id);
    curves.element.hidden = !items.length && !charted.length;
    await curves.follow(charted);
    return pauseFor([...items, ...charted]);
  }

  curves.element.hidden = true;
  view.page.append(
    heading(h("h1", "Jobs"), h("a", { class: "button primary", href: "#/jobs/new" }, "New job")),
    curves.element,
    card("Newest first", state, list),
  );
  await refresh();
}
