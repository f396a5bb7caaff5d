// A model's versions, as a table and as a chart of their scores.

import { download, versionPath, withQuery } from "../common/api.js";
import { faded } from "../common/chart.js";
import { actionButton } from "../common/dialogs.js";
import { h, link } from "../common/dom.js";
import { count, NOTHING, percent, range, signed, withError } from "../common/format.js";
import { isUnsettled, predicted, ROUGH_FIGURES, unsettledBadge } from "../common/settling.js";
import { badge, hint, row, table } from "../common/widgets.js";
import { promoteButton } from "./promotion.js";
import { estimatedReturn, verdictBadge, verdictNotice } from "./verdict.js";

const MOST_WHISKERS = 60;
const SHORT_HASH = 8;
const BOOTSTRAPPED =
  "* Episodes were cut short, and the version's own predictions stand in for the rest of their returns. " +
  "These figures may therefore look better than they are.";

const isBootstrapped = ({ evaluation }) => evaluation?.calibration.bootstrapped;
const calibrated = (format, key) => (version) => {
  const figure = version.evaluation?.calibration[key] ?? null;
  return figure === null ? NOTHING : [predicted(format(figure), version.settled), isBootstrapped(version) && "*"];
};

const hash = ({ sha256 }) =>
  h("details", { class: "hash" }, h("summary", sha256.slice(0, SHORT_HASH)), h("code", sha256));

function name(model, each) {
  const { version, imported } = each;
  const pointingHere = (aliases) => Object.keys(aliases).filter((alias) => aliases[alias] === version);
  return row(
    link(withQuery("#/distributions", { model: model.name, version }), `v${version}`),
    pointingHere(model.aliases).map((alias) => badge(alias, "good")),
    pointingHere(model.canaries).length > 0 && badge("canary", "accent"),
    model.best_version === version && badge("best", "accent"),
    imported && badge("imported"),
    isUnsettled(each) && unsettledBadge(),
  );
}

const EVALUATION_COLUMNS = [
  {
    title: "Return",
    kind: "number",
    help: "The mean undiscounted return and its standard error. A job's last version is scored on fresh seeds",
    cell: ({ evaluation }) => withError(evaluation, "mean_return", "standard_error"),
  },
  {
    title: "Bias",
    kind: "number",
    help: "Predicted minus realised discounted return",
    cell: calibrated(signed, "bias"),
  },
  ...[50, 80].map((width) => ({
    title: `In ${width}%`,
    kind: "number secondary",
    help: `The share of realised returns within the predicted central ${width}% interval. Ideally ${width}%`,
    cell: calibrated(percent, `coverage_${width}`),
  })),
];

const ESTIMATE_COLUMNS = [
  {
    title: "Estimate",
    kind: "number",
    help: "This version's discounted return, estimated from logged episodes that did not choose it",
    cell: ({ estimate }) => estimatedReturn(estimate),
  },
  {
    title: "Logged",
    kind: "number",
    help: "The discounted return of whatever made the log",
    cell: ({ estimate }) => withError(estimate, "logged_return"),
  },
];

const VERDICT_COLUMN = {
  title: "Verdict",
  help: "Against whatever made the log, with the 95% interval of the difference in return",
  cell: ({ estimate }) =>
    estimate ? [verdictBadge(estimate), estimate.interval && hint(range(estimate.interval))] : NOTHING,
};

export function versionsTable(ranking, versions, manages, onChange) {
  const { model } = ranking;
  const save = ({ version }) =>
    download(`${versionPath(model.name, version)}/policy.onnx`, `${model.name}-${version}.onnx`);
  const buttons = (version) =>
    row(
      promoteButton(model, version, onChange),
      actionButton("Download", () => save(version)),
    );
  const jobName = (job) => (manages ? link(`#/jobs/${job}`, `#${job}`) : `#${job}`);
  const judged = versions.find(({ estimate }) => estimate);
  const columns = [
    { title: "Version", cell: (version) => name(model, version) },
    ...(versions.some(({ evaluation }) => evaluation) ? EVALUATION_COLUMNS : []),
    ...(judged ? ESTIMATE_COLUMNS : []),
    ranking.hasSeveralTasks && {
      title: "Task",
      help: "Returns compare only within a task",
      cell: ({ task }) => ranking.taskName(task),
    },
    {
      title: "Job",
      kind: "number secondary",
      cell: ({ job }) => (job === null ? NOTHING : jobName(job)),
    },
    { title: "Step", kind: "number secondary", cell: ({ step, imported }) => (imported ? NOTHING : count(step)) },
    { title: "SHA-256", help: "The hash of the served file", cell: hash },
    judged && VERDICT_COLUMN,
    manages && { title: "", kind: "buttons", cell: buttons },
  ];
  return [
    judged && verdictNotice(judged.estimate, `v${judged.version}`),
    table(columns, versions, ({ version }) => version),
    versions.some((version) => version.evaluation && isUnsettled(version)) && hint(ROUGH_FIGURES),
    versions.some(isBootstrapped) && hint(BOOTSTRAPPED),
  ];
}

export function scoresFigure({ model, scored, currentTask: task }, colours) {
  const few = scored.length <= MOST_WHISKERS;
  const points = (label, belongs, marker) => {
    const versions = scored.filter(belongs);
    const evaluations = versions.map(({ evaluation }) => evaluation);
    const spread = evaluations.map(({ standard_error }) => standard_error);
    return {
      name: label,
      x: versions.map(({ version }) => version),
      y: evaluations.map(({ mean_return }) => mean_return),
      customdata: evaluations.map((evaluation) => withError(evaluation, "mean_return", "standard_error")),
      error_y: { array: spread, visible: few, color: faded(marker.color, 0.35), width: 0 },
      mode: "markers",
      marker: { size: few ? 7 : 4, ...marker },
      hovertemplate: "v%{x}: %{customdata}<extra></extra>",
    };
  };
  const ring = { color: colours.good, size: 15, symbol: "circle-open", line: { width: 2 } };
  return {
    traces: [
      points(few ? "mean ± standard error" : "mean", (version) => version.task === task, {
        color: colours.series[0],
      }),
      points("an earlier task", (version) => version.task !== task, { color: colours.muted }),
      { ...points("served", ({ version }) => version === model.serving_version, ring), error_y: { visible: false } },
    ],
    x: { title: "Version", tickformat: "d", dtick: scored[0].version - scored.at(-1).version < 10 ? 1 : undefined },
    y: { title: "Evaluation return" },
    height: 240,
  };
}
