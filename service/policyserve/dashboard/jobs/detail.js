// One job: how far it is, its curves, why it failed, and the values it runs with.

import { get, withQuery } from "../common/api.js";
import { h, link, show, slot } from "../common/dom.js";
import { algorithm, count, duration, json, NOTHING, number, time, withError } from "../common/format.js";
import { keepFresh } from "../common/live.js";
import { card, facts, heading, notice, row } from "../common/widgets.js";
import { Curves } from "./curves.js";
import { hasEnded, jobButtons, pauseFor, progress, stateBadge, unitOf } from "./parts.js";

function summary(job) {
  // The model does not exist before the job has started, nor after it failed with nothing to show.
  const hasModel = job.best_version !== null || job.source === "experience";
  const best = withQuery("#/distributions", { model: job.model, version: job.best_version });
  return facts([
    ["Model", hasModel ? link(`#/models/${job.model}`, job.model) : job.model],
    [unitOf(job), progress(job)],
    job.max_environment_steps !== null && [
      "Environment steps",
      `${count(job.environment_steps)} of at most ${count(job.max_environment_steps)}`,
    ],
    ["Best version", job.best_version === null ? NOTHING : link(best, `v${job.best_version}`)],
    ["Best return", withError(job, "best_return")],
    ["Test return", withError(job, "test_return")],
    job.target_return !== null && ["Target", number(job.target_return) + (job.target_reached ? ", reached" : "")],
    ["Training time", duration(job.train_seconds)],
  ]);
}

function failure(job) {
  const traceback = job.traceback && h("details", h("summary", "Traceback"), h("pre", job.traceback));
  const failed = job.state === "failed";
  return card(failed ? "Why it failed" : "What happened", [], notice(job.error, failed ? "bad" : "warning"), traceback);
}

function settings(job) {
  const listed = (values, prefix = "") =>
    Object.entries(values).map(([name, value]) => value !== null && [prefix + name, json(value)]);
  const general = [
    ["source", job.source],
    job.env && ["env", job.env],
    ...listed(job.env_kwargs, "env_kwargs."),
    ["algorithm", algorithm(job.algorithm)],
    ["preset", job.preset],
    job.time_limit && ["time_limit", job.time_limit],
    ["seed", job.seed],
    job.init_from && ["init_from", job.init_from],
    ...listed(job.evaluation, "evaluation."),
    ...listed(job.hyperparameters),
  ];
  return facts(general, "small");
}

function record(job) {
  const entries = [
    ["Created", time(job.created_at)],
    ["Started", time(job.started_at)],
    hasEnded(job) && ["Ended", time(job.ended_at)],
    ["Updates", count(job.updates)],
    ["Evaluating", duration(job.evaluation_seconds)],
    ["Settling", duration(job.settling_seconds)],
    job.restarts > 0 && ["Restarts", job.restarts],
    job.owner && ["Trainer", job.owner],
  ];
  return facts(entries, "small");
}

export async function jobView(view) {
  const [above, below] = [slot(), slot()];
  const curves = new Curves(view.signal);
  const leave = () => location.assign("#/jobs");
  const refresh = keepFresh(view, async () => {
    const job = await get(`jobs/${view.id}`);
    show(
      above,
      heading(row(h("h1", `Job ${job.id}`), stateBadge(job)), jobButtons(job, refresh, leave)),
      card(null, [], summary(job)),
      job.error && failure(job),
      job.resume_refusal && job.resume_refusal !== job.error && notice(job.resume_refusal, "warning"),
      job.state === "queued" && notice("It starts when a trainer has room for it."),
    );
    show(below, card("Settings", [], settings(job)), card("Record", [], record(job)));
    curves.element.hidden = false;
    await curves.follow([job]);
    return pauseFor([job]);
  });
  curves.element.hidden = true;
  view.page.append(above, curves.element, below);
  await refresh();
}
