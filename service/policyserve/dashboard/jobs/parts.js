// What the list of jobs and a job's own page share: its state, its progress and its score.

import { h } from "../common/dom.js";
import { count, withError } from "../common/format.js";
import { BUSY_PAUSE, IDLE_PAUSE } from "../common/live.js";
import { badge } from "../common/widgets.js";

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
export const unitOf = (job) => (job.source === "experience" ? "Updates" : "Steps");
export const missedTarget = (job) => job.state === "succeeded" && job.target_return !== null && !job.target_reached;

export function stateBadge(job) {
  if (missedTarget(job)) return badge("target missed", "warning");
  return badge([job.state, job.phase].filter(Boolean).join(": "), STATE_TONES[job.state]);
}

export function progress(job) {
  const bar = !hasEnded(job) && h("progress", { value: job.step, max: job.steps, "aria-label": "Progress" });
  return [`${count(job.step)} / ${count(job.steps)}`, bar];
}

export function bestReturn(job) {
  return job.env === null ? "not scored" : withError(job, "best_return");
}
