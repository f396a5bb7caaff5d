// What the list of jobs and a job's own page share: its state, its progress and its buttons.

import { send } from "../common/api.js";
import { button, h } from "../common/dom.js";
import { count } from "../common/format.js";
import { BUSY_PAUSE, IDLE_PAUSE } from "../common/live.js";
import { actionButton, badge, confirmFirst, field, numberInput, valueOf } from "../common/widgets.js";

export const STATE_TONES = {
  queued: null,
  running: "accent",
  stopping: "warning",
  stopped: "warning",
  succeeded: "good",
  failed: "bad",
};

export const hasEnded = (job) => ["stopped", "succeeded", "failed"].includes(job.state);
export const pauseFor = (jobs) => (jobs.every(hasEnded) ? IDLE_PAUSE : BUSY_PAUSE);
export const stateBadge = (job) => badge([job.state, job.phase].filter(Boolean).join(": "), STATE_TONES[job.state]);
export const unitOf = (job) => (job.source === "experience" ? "Updates" : "Steps");

export function progress(job) {
  const bar = !hasEnded(job) && h("progress", { value: job.step, max: job.steps, "aria-label": "Progress" });
  return [`${count(job.step)} / ${count(job.steps)}`, bar];
}

function askToResume(job, onChange) {
  const finished = job.state === "succeeded";
  const suggested = finished && job.step >= job.steps ? 2 * job.step : job.steps;
  const total = numberInput({ min: 1, value: suggested, required: true });
  const unit = unitOf(job).toLowerCase();
  function action() {
    // A job that was stopped at its last step still has to settle, and would refuse its own total as a new one.
    const body = finished || valueOf(total) !== job.steps ? { steps: valueOf(total) } : {};
    return send("POST", `jobs/${job.id}/resume`, body).then(onChange);
  }
  confirmFirst(
    { title: `Resume job ${job.id}`, submit: "Resume", action },
    field(`Total ${unit}`, total, `It has done ${count(job.step)} ${unit}, which count towards the total.`),
  );
}

function askToDelete(job, onDelete) {
  confirmFirst(
    { title: `Delete job ${job.id}?`, submit: "Delete", action: () => send("DELETE", `jobs/${job.id}`).then(onDelete) },
    h("p", "Its curves and its snapshot are removed, so it cannot be resumed. Its versions stay."),
  );
}

export function jobButtons(job, onChange, onDelete) {
  if (hasEnded(job)) {
    return [
      button("Resume", () => askToResume(job, onChange)),
      button("Delete", () => askToDelete(job, onDelete), { class: "danger" }),
    ];
  }
  return job.state !== "stopping" && actionButton("Stop", () => send("POST", `jobs/${job.id}/stop`).then(onChange));
}
