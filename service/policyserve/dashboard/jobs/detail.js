// One job: how far it is, its curves, why it failed, and the values it runs with.

import { get, modelPath, nullIfMissing, withQuery } from "../common/api.js";
import { h, link, show, slot } from "../common/dom.js";
import { algorithm, count, duration, json, number, range, time, versionName, withError } from "../common/format.js";
import { keepFresh } from "../common/live.js";
import { card, facts, heading, hint, notice, row } from "../common/widgets.js";
import { estimatedReturn, verdictBadge, verdictNotice } from "../models/verdict.js";
import { jobButtons } from "./buttons.js";
import { Curves } from "./curves.js";
import { hasEnded, missedTarget, pauseFor, progress, stateBadge, unitOf } from "./parts.js";

const WINNER =
  "The best version is the one that won on fresh seeds. Its return may lie below the curve's highest points, " +
  "which are partly luck.";
const UNSCORED = "No environment scored this job, so none of its versions is called best.";
const BY_HAND = "To serve one, promote it on the model's page.";

const winnerInWords = ({ env, canary }) => (env !== null ? WINNER : [UNSCORED, !canary && ` ${BY_HAND}`]);

const versionLink = ({ model }, version) =>
  link(withQuery("#/distributions", { model, version }), versionName(version));

/** It carries a log job's verdict, and stands in for a best version where there is no environment. */
async function lastVersionOf(job) {
  const newest = { job: job.id, order: "newest", limit: 1 };
  return (await get(`${modelPath(job.model)}/versions`, newest).catch(nullIfMissing))?.items[0];
}

function scores(job) {
  if (job.best_version === null) return [["Best version", hasEnded(job) ? "none was scored" : "none yet"]];
  return [
    ["Best version", versionLink(job, job.best_version)],
    ["Best return", withError(job, "best_return")],
    job.test_return !== null && ["Test return", withError(job, "test_return")],
  ];
}

function estimates(job, last) {
  if (!last) return [["Last version", hasEnded(job) ? "none" : "none yet"]];
  const { version, estimate } = last;
  return [
    ["Last version", versionLink(job, version)],
    estimate && ["Verdict", verdictBadge(estimate)],
    estimate?.interval && ["Difference, 95% interval", range(estimate.interval)],
    estimate?.verdict && ["Estimated return", estimatedReturn(estimate)],
    estimate && ["Logged return", withError(estimate, "logged_return")],
  ];
}

function summary(job, results) {
  // The model does not exist before the job has started, nor after it failed with nothing to show.
  const hasModel = job.best_version !== null || job.source === "experience";
  return facts([
    ["Model", hasModel ? link(`#/models/${job.model}`, job.model) : job.model],
    [unitOf(job), progress(job)],
    job.max_environment_steps !== null && [
      "Environment steps",
      `${count(job.environment_steps)} of at most ${count(job.max_environment_steps)}`,
    ],
    ...results,
    job.target_return !== null && ["Target", number(job.target_return) + (job.target_reached ? ", reached" : "")],
    ["Training time", duration(job.train_seconds)],
  ]);
}

function shortfall(job) {
  const used = `It used all its ${unitOf(job).toLowerCase()}`;
  return notice(`${used} without confirming its target of ${number(job.target_return)} on fresh seeds.`, "warning");
}

function canaryNotice({ model, state, canary, canary_result: result }) {
  if (result) return notice([result, " ", link(`#/models/${model}`, "See the model.")], "accent");
  return state !== "succeeded" && notice(`Only once it succeeds is its result tried as a canary of ${canary.alias}.`);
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
    ...Object.entries(job.experience ?? {}).map(([end, moment]) => moment && [`experience.${end}`, moment]),
    ...listed(job.env_kwargs, "env_kwargs."),
    ["algorithm", algorithm(job.algorithm)],
    ["preset", job.preset],
    job.time_limit && ["time_limit", job.time_limit],
    ["history", job.history],
    ["seed", job.seed],
    job.init_from && ["init_from", job.init_from],
    ...listed(job.canary ?? {}, "canary."),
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
  const curves = new Curves(view);
  const leave = () => location.assign("#/jobs");
  const refresh = keepFresh(view, async () => {
    const job = await get(`jobs/${view.id}`);
    const scored = job.env !== null;
    const last = job.source === "experience" ? await lastVersionOf(job) : null;
    const results = [...(scored ? scores(job) : []), ...(!scored || last?.estimate ? estimates(job, last) : [])];
    show(
      above,
      heading(row(h("h1", `Job ${job.id}`), stateBadge(job)), jobButtons(job, refresh, leave)),
      card(null, [], summary(job, results), job.state === "succeeded" && hint(winnerInWords(job))),
      last?.estimate && verdictNotice(last.estimate, `v${last.version}`),
      job.canary && canaryNotice(job),
      missedTarget(job) && shortfall(job),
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
