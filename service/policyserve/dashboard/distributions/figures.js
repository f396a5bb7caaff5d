// The two charts: each action's return distribution, and the returns along the stored episode.

import { faded, verticalLine } from "../common/chart.js";
import { NOT_SETTLED, predictedName } from "../common/settling.js";

export const UNSUPPORTED = "too little data";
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

const hatching = (colour) => ({ shape: "/", fgcolor: faded(colour, 0.5), solidity: 0.2 });

function ridge(entry, base, colour, leastWidth) {
  const { chosen, tied, settled } = entry;
  const { x, heights } = outline(entry, leastWidth);
  const fillcolor = faded(colour, chosen ? 0.42 : tied ? 0.24 : 0.08);
  return {
    x: [x[0], ...x, x.at(-1)],
    y: [base, ...heights.map((height) => base + RIDGE_HEIGHT * height), base],
    mode: "lines",
    fill: "toself",
    fillcolor,
    fillpattern: settled ? undefined : { ...hatching(colour), bgcolor: fillcolor },
    line: { color: faded(colour, chosen ? 1 : 0.55), width: chosen ? 2 : 1, dash: settled ? "solid" : "dash" },
    hoverinfo: "skip",
    showlegend: false,
  };
}

/** Words at the left of a row. Those of a second version stand beneath the first's. */
function remark({ version, supported, layer }, base, colour, severalVersions) {
  return {
    text: (severalVersions ? `v${version}: ` : "") + (supported ? "tie" : UNSUPPORTED),
    xref: "paper",
    x: 0,
    y: base + (severalVersions ? 0.55 - 0.33 * layer : 0.2),
    xanchor: "left",
    showarrow: false,
    font: { color: colour, weight: 600 },
  };
}

/** It stays with a chart that is looked at, or copied, without the words around it. */
function watermark(text, colours) {
  const font = { size: 26, color: faded(colours.warning, 0.4) };
  return { text, xref: "paper", yref: "paper", x: 0.5, y: 0.5, showarrow: false, font };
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

/** `all` are the entries of `ask`, with their `row`. At least one is supported. `labels` name the rows. */
export function distributionsFigure(all, labels, colours) {
  const entries = all.filter(({ supported }) => supported);
  const baseOf = ({ row }) => labels.length - 1 - row;
  const colourOf = (entry) => colours.series[entry.layer];
  const nameOf = ({ version, settled }) => predictedName(`v${version}`, settled);
  const ends = entries.flatMap(({ quantiles, followed, mean }) => [quantiles[0], quantiles.at(-1), followed ?? mean]);
  const leastWidth = (Math.max(...ends) - Math.min(...ends) || 1) / 250;
  const marks = MARKS.map(({ key, symbol, size }) => ({
    x: entries.map((entry) => entry[key]),
    y: entries.map(baseOf),
    customdata: entries.map(nameOf),
    mode: "markers",
    marker: { symbol, size, color: entries.map(colourOf), line: { color: colours.surface, width: 1 } },
    hovertemplate: `%{customdata}, ${key === "cvar" ? "CVaR" : key}: %{x}<extra></extra>`,
    showlegend: false,
  }));
  const layers = [...new Map(all.map((entry) => [entry.layer, entry])).values()];
  const unsettled = layers.filter(({ settled }) => !settled).map(({ version }) => `v${version}`).join(", ");
  const remarks = all
    .filter(({ supported, tied }) => tied || !supported)
    .map((entry) => remark(entry, baseOf(entry), colourOf(entry), layers.length > 1));
  return {
    traces: [
      ...entries.map((entry) => ridge(entry, baseOf(entry), colourOf(entry), leastWidth)),
      ...marks,
      ...layers.map((entry) =>
        legendEntry(nameOf(entry), { marker: { symbol: "square", size: 11, color: colourOf(entry) } }),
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
    annotations: unsettled ? [...remarks, watermark(`${unsettled} ${NOT_SETTLED}`, colours)] : remarks,
    legend: { itemclick: false, itemdoubleclick: false },
    height: Math.max(300, 90 + 45 * labels.length),
  };
}

/** `at` is the chosen step, or null. */
export function episodeFigure(steps, at, settled, colours) {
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
  const fill = { fill: "tonexty", fillcolor: faded(colour, 0.16), fillpattern: settled ? undefined : hatching(colour) };
  const hasBand = steps.some(({ p10 }) => p10 !== null);
  const name = predictedName(hasBand ? "predicted, with 80% band" : "predicted", settled);
  const followed = series("realised_return", "followed", { color: colours.text, width: 1.5, dash: "dot" });
  return {
    traces: [
      ...(hasBand ? [edge("p10"), { ...edge("p90"), ...fill }] : []),
      series("mean", name, { color: colour, width: 2, dash: settled ? "solid" : "dash" }),
      ...(steps.some((step) => step.realised_return !== null) ? [followed] : []),
    ],
    x: { title: "Step", tickformat: "d", dtick: steps.length < 8 ? 1 : undefined },
    y: { title: "Discounted return" },
    shapes: at === null ? [] : [verticalLine(at, { color: colours.muted, width: 1.5 })],
    annotations: settled ? [] : [watermark(NOT_SETTLED, colours)],
    hovermode: "x unified",
    height: 230,
  };
}
