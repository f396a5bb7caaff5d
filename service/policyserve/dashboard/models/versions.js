// A model's versions, as a table and as a chart of their scores.

import { download, versionPath, withQuery } from "../common/api.js";
import { faded } from "../common/chart.js";
import { link } from "../common/dom.js";
import { count, NOTHING, percent, signed, withError } from "../common/format.js";
import { actionButton, badge, row, table } from "../common/widgets.js";
import { promoteButton } from "./promotion.js";

const MOST_WHISKERS = 60;

function name(model, { version, settled }) {
  const aliases = Object.keys(model.aliases).filter((alias) => model.aliases[alias] === version);
  return row(
    link(withQuery("#/distributions", { model: model.name, version }), `v${version}`),
    aliases.map((alias) => badge(alias, "good")),
    model.best_version === version && badge("best", "accent"),
    settled && badge("settled"),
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
    help: "Predicted minus realised discounted return. With *, predictions had to complete cut episodes",
    cell: ({ evaluation: e }) => [signed(e?.calibration.bias), e?.calibration.bootstrapped && "*"],
  },
  ...[50, 80].map((width) => ({
    title: `In ${width}%`,
    kind: "number secondary",
    help: `The share of realised returns within the predicted central ${width}% interval. Ideally ${width}%`,
    cell: ({ evaluation }) => percent(evaluation?.calibration[`coverage_${width}`]),
  })),
];

const ESTIMATE_COLUMNS = [
  {
    title: "Estimate",
    kind: "number",
    help: "The discounted return that this version predicts for itself, from held-out start states",
    cell: ({ estimate }) => withError(estimate, "predicted_return"),
  },
  {
    title: "Logged",
    kind: "number",
    help: "The discounted return that the logging controller got from the same states",
    cell: ({ estimate }) => withError(estimate, "logged_return"),
  },
];

export function versionsTable(model, versions, manages, onChange) {
  const save = ({ version }) =>
    download(`${versionPath(model.name, version)}/policy.onnx`, `${model.name}-${version}.onnx`);
  const buttons = (version) =>
    row(
      promoteButton(model, version, onChange),
      actionButton("Download", () => save(version)),
    );
  const severalTasks = new Set(versions.map(({ task }) => task)).size > 1;
  const columns = [
    { title: "Version", cell: (version) => name(model, version) },
    ...(versions.some(({ evaluation }) => evaluation) ? EVALUATION_COLUMNS : []),
    ...(versions.some(({ estimate }) => estimate) ? ESTIMATE_COLUMNS : []),
    severalTasks && {
      title: "Task",
      help: "Returns compare only within a task",
      cell: ({ task }) => task?.slice(0, 6) ?? NOTHING,
    },
    {
      title: "Job",
      kind: "number secondary",
      cell: ({ job }) => (manages ? link(`#/jobs/${job}`, `#${job}`) : `#${job}`),
    },
    { title: "Step", kind: "number secondary", cell: ({ step }) => count(step) },
    manages && { title: "", kind: "number", cell: buttons },
  ];
  return table(columns, versions, ({ version }) => version);
}

/** `scored` holds versions that have an evaluation. */
export function scoresFigure(model, scored, colours) {
  const task = scored.find(({ version }) => version === model.best_version)?.task ?? scored[0].task;
  const few = scored.length <= MOST_WHISKERS;
  const points = (label, belongs, marker) => {
    const versions = scored.filter(belongs);
    const spread = versions.map(({ evaluation }) => evaluation.standard_error);
    return {
      name: label,
      x: versions.map(({ version }) => version),
      y: versions.map(({ evaluation }) => evaluation.mean_return),
      error_y: { array: spread, visible: few, color: faded(marker.color, 0.35), width: 0 },
      mode: "markers",
      marker: { size: few ? 7 : 4, ...marker },
      hovertemplate: "v%{x}: %{y:.4~g}<extra></extra>",
    };
  };
  const ring = { color: colours.good, size: 15, symbol: "circle-open", line: { width: 2 } };
  return {
    traces: [
      points(few ? "mean ± standard error" : "mean", (version) => version.task === task, {
        color: colours.series(0),
      }),
      points("another task", (version) => version.task !== task, { color: colours.muted }),
      { ...points("served", ({ version }) => version === model.serving_version, ring), error_y: { visible: false } },
    ],
    x: { title: "Version", tickformat: "d", dtick: scored[0].version - scored.at(-1).version < 10 ? 1 : undefined },
    y: { title: "Evaluation return" },
    height: 240,
  };
}
