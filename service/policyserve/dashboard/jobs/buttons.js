// Stopping, resuming and deleting a job.

import { send } from "../common/api.js";
import { actionButton, confirmFirst, tell } from "../common/dialogs.js";
import { button, h } from "../common/dom.js";
import { count } from "../common/format.js";
import { valueOf } from "../common/forms.js";
import { field, foldedFields, numberInput } from "../common/widgets.js";
import { hasEnded, unitOf } from "./parts.js";

const EXPIRED =
  "Its snapshot was removed because of its age. To train further, start a new job from one of its versions, " +
  "with “Start from” under Advanced.";

function startingPoint(job, unit) {
  const { snapshot_step: kept, step: done } = job;
  const repeated = done > (kept ?? 0) ? ` The ${count(done - (kept ?? 0))} ${unit} since then are done again.` : "";
  if (kept === null) return `It has no snapshot, so it starts again at 0.${repeated}`;
  return `It goes on from its snapshot at ${count(kept)} ${unit}, which count towards the total.${repeated}`;
}

function askToResume(job, onDone) {
  if (job.snapshot_expired) return tell(`Job ${job.id} cannot be resumed`, h("p", EXPIRED));
  const finished = job.state === "succeeded";
  const suggested = finished && job.step >= job.steps ? 2 * job.step : job.steps;
  const total = numberInput({ name: "steps", min: 1, value: suggested, required: true });
  const bound = numberInput({ name: "max_environment_steps", min: 1, placeholder: "optional" });
  const unit = unitOf(job).toLowerCase();
  function action() {
    // A job that was stopped at its last step still has to settle, and would refuse its own total as a new one.
    const steps = finished || valueOf(total) !== job.steps ? valueOf(total) : undefined;
    return send("POST", `jobs/${job.id}/resume`, { steps, max_environment_steps: valueOf(bound) });
  }
  const used = `A new bound, which includes the ${count(job.environment_steps ?? job.step)} used so far.`;
  confirmFirst(
    { title: `Resume job ${job.id}`, submit: "Resume", action, onDone },
    field(`Total ${unit}`, total, startingPoint(job, unit)),
    job.env !== null && foldedFields("Advanced", field("Most environment steps", bound, used)),
  );
}

function askToDelete(job, onDone) {
  confirmFirst(
    { title: `Delete job ${job.id}?`, submit: "Delete", action: () => send("DELETE", `jobs/${job.id}`), onDone },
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
