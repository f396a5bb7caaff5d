// The two charts: each action's return distribution, and the returns along the stored episode.

import { faded, verticalLine } from "../common/chart.js";

const SAMPLES = 120;
const RIDGE_HEIGHT = 0.78;
const MARKS = [
  { key: "mean", symbol: "circle", size: 9 },
  { key: "cvar", symbol: "triangle-up", size: 10 },
];

/** A smooth outline, peaking at 1, of equally likely locations. Its width follows Silverman's rule. */
function outline({ quantiles, std }, leastWidth) {
  const count = quantiles.length;
  const middleHalf = quantiles[Math.floor(count * 0.75)] - quantiles[Math.floor(count * 0.25)];
  const [low, high] = [quantiles[0], quantiles.at(-1)];
  const width = Math.max(0.9 * Math.min(std, middleHalf / 1.34) * count ** -0.2, (high - low) / 50, leastWidth);
  const x = Array.from({ length: SAMPLES + 1 }, (_, i) => low - 3 * width + ((high - low + 6 * width) * i) / SAMPLES);
  const density = x.map((at) =>
    quantiles.reduce((sum, location) => sum + Math.exp(-(((at - location) / width) ** 2) / 2), 0),
  );
  const peak = Math.max(...density);
  return { x, heights: density.map((value) => value / peak) };
}

function ridge(entry, base, colour, leastWidth) {
  const { x, heights } = outline(entry, leastWidth);
  return {
    x: [x[0], ...x, x.at(-1)],
    y: [base, ...heights.map((height) => base + RIDGE_HEIGHT * height), base],
    mode: "lines",
    fill: "toself",
    fillcolor: faded(colour, entry.chosen ? 0.42 : 0.08),
    line: { color: faded(colour, entry.chosen ? 1 : 0.55), width: entry.chosen ? 2 : 1 },
    hoverinfo: "skip",
    showlegend: false,
  };
}

const legendEntry = (name, style) => ({ name, x: [null], y: [null], mode: "markers", ...style });

/** It stands on the ridge of the action that was taken, and on no other. */
function followedLine({ followed, version }, base, colours) {
  return {
    name: `followed v${version}'s action`,
    x: [followed, followed],
    y: [base - 0.1, base + RIDGE_HEIGHT + 0.1],
    // Plotly leaves room around markers but not around lines, and this one may be the outermost.
    mode: "lines+markers",
    marker: { opacity: 0 },
    line: { color: colours.text, width: 2, dash: "dot" },
    hoverinfo: "x",
  };
}

/**
 * `entries` are distributions with their `row`, `version`, `layer`, whether they are `chosen`, and the return that
 * `followed`, or null. `labels` name the rows.
 */
export function distributionsFigure(entries, labels, colours) {
  const baseOf = ({ row }) => labels.length - 1 - row;
  const colourOf = (entry) => colours.series[entry.layer];
  const ends = entries.flatMap(({ quantiles, followed, mean }) => [quantiles[0], quantiles.at(-1), followed ?? mean]);
  const leastWidth = (Math.max(...ends) - Math.min(...ends) || 1) / 250;
  const marks = MARKS.map(({ key, symbol, size }) => ({
    x: entries.map((entry) => entry[key]),
    y: entries.map(baseOf),
    customdata: entries.map(({ version }) => version),
    mode: "markers",
    marker: { symbol, size, color: entries.map(colourOf), line: { color: colours.surface, width: 1 } },
    hovertemplate: `v%{customdata} ${key === "cvar" ? "CVaR" : key}: %{x}<extra></extra>`,
    showlegend: false,
  }));
  const layers = [...new Map(entries.map((entry) => [entry.layer, entry])).values()];
  return {
    traces: [
      ...entries.map((entry) => ridge(entry, baseOf(entry), colourOf(entry), leastWidth)),
      ...marks,
      ...layers.map((entry) =>
        legendEntry(`v${entry.version}`, { marker: { symbol: "square", size: 11, color: colourOf(entry) } }),
      ),
      ...MARKS.map(({ key, symbol, size }) =>
        legendEntry(key === "cvar" ? "CVaR" : key, { marker: { symbol, size, color: colours.muted } }),
      ),
      ...entries.filter(({ followed }) => followed !== null).map((entry) => followedLine(entry, baseOf(entry), colours)),
    ],
    x: { title: "Discounted return" },
    y: {
      title: "Action",
      range: [-0.25, labels.length - 0.1],
      fixedrange: true,
      tickvals: labels.map((_, row) => baseOf({ row })),
      ticktext: labels.map((label) => `${label} `),
    },
    legend: { itemclick: false, itemdoubleclick: false },
    height: Math.max(300, 90 + 45 * labels.length),
  };
}

/** `at` is the chosen step, or null. */
export function episodeFigure(steps, at, colours) {
  const x = steps.map(({ step }) => step);
  const series = (key, name, line) => ({
    name,
    x,
    y: steps.map((step) => step[key]),
    mode: steps.length > 1 ? "lines" : "markers",
    line,
  });
  const colour = colours.series[0];
  const edge = (key) => ({ ...series(key, key, { color: colour, width: 0 }), showlegend: false });
  const band = [edge("p10"), { ...edge("p90"), fill: "tonexty", fillcolor: faded(colour, 0.16) }];
  const followed = series("realised_return", "followed", { color: colours.text, width: 1.5, dash: "dot" });
  return {
    traces: [
      ...(steps[0].p10 === null ? [] : band),
      series("mean", steps[0].p10 === null ? "predicted" : "predicted, with 80% band", { color: colour, width: 2 }),
      ...(steps.some((step) => step.realised_return !== null) ? [followed] : []),
    ],
    x: { title: "Step", tickformat: "d", dtick: steps.length < 8 ? 1 : undefined },
    y: { title: "Discounted return" },
    shapes: at === null ? [] : [verticalLine(at, { color: colours.muted, width: 1.5 })],
    hovermode: "x unified",
    height: 230,
  };
}
