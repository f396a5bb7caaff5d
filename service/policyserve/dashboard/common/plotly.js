// Plotly, in the page's colours.

import { Refusal } from "./api.js";
import { h } from "./dom.js";
import { shorten } from "./format.js";

// The mode bar holds links to Plotly's own site. Its double click goes back to the range of the first data it drew.
export const CONFIG = { displayModeBar: false, showTips: false, doubleClick: false };
const LONGEST_NAME = 40;
const touchScreen = matchMedia("(pointer: coarse)");
let loading = null;

/** Plotly is megabytes of script, so the page is usable before the first chart asks for it. */
export function loadPlotly() {
  loading ??= new Promise((resolve, reject) => {
    const onerror = () => {
      loading = null;
      reject(new Refusal("The chart library could not be loaded."));
    };
    document.head.append(
      h("script", { src: "assets/plotly/plotly.min.js", onload: () => resolve(window.Plotly), onerror }),
    );
  });
  return loading;
}

export function palette() {
  const style = getComputedStyle(document.body);
  const read = (name) => style.getPropertyValue(`--${name}`).trim();
  const series = read("series").split(/\s+/);
  const named = ["surface", "text", "muted", "line", "edge", "good", "warning"].map((name) => [name, read(name)]);
  return { ...Object.fromEntries(named), font: style.fontFamily, series };
}

/** Plotly reads tags and entities in its labels. */
const asText = (label) => label?.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function axis(colours, { title, ticktext, ...rest } = {}) {
  return {
    gridcolor: colours.line,
    linecolor: colours.edge,
    zeroline: false,
    automargin: true,
    hoverformat: ".7~g",
    // On a touch screen a drag has to scroll the page.
    fixedrange: touchScreen.matches,
    title: { text: asText(title), standoff: 8, font: { size: 12 } },
    ticktext: ticktext?.map(asText),
    ...rest,
  };
}

/** The user's zoom lasts for as long as `uirevision` stays the same. */
export function layoutOf(colours, { x, y, legend, ...rest }, uirevision) {
  return {
    height: 300,
    margin: { t: 8, r: 12, b: 40, l: 44 },
    paper_bgcolor: colours.surface,
    plot_bgcolor: colours.surface,
    font: { family: colours.font, size: 12, color: colours.muted },
    hoverlabel: { bgcolor: colours.surface, bordercolor: colours.edge, font: { color: colours.text }, namelength: -1 },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", traceorder: "normal", ...legend },
    xaxis: axis(colours, { showline: true, uirevision, ...x }),
    yaxis: axis(colours, { uirevision, ...y }),
    ...rest,
  };
}

export const traceOf = ({ name, ...rest }) => ({
  type: "scatter",
  name: name && asText(shorten(name, LONGEST_NAME)),
  ...rest,
});
