// Plotly, in the page's colours.

import { Refusal } from "./api.js";
import { h, show, slot } from "./dom.js";
import { empty } from "./widgets.js";

// The mode bar holds links to Plotly's own site.
const CONFIG = { displayModeBar: false, showTips: false };
const darkScheme = matchMedia("(prefers-color-scheme: dark)");
const touchScreen = matchMedia("(pointer: coarse)");
let loading = null;

/** Plotly is megabytes of script, so the page is usable before the first chart asks for it. */
function loadPlotly() {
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

function palette() {
  const style = getComputedStyle(document.body);
  const read = (name) => style.getPropertyValue(`--${name}`).trim();
  const series = read("series").split(/\s+/);
  const named = ["surface", "text", "muted", "line", "edge", "good"].map((name) => [name, read(name)]);
  return { ...Object.fromEntries(named), font: style.fontFamily, series: (index) => series[index % series.length] };
}

export function faded(colour, opacity) {
  const channels = colour.match(/\w\w/g).map((pair) => parseInt(pair, 16));
  return `rgba(${channels.join(",")},${opacity})`;
}

/** Plotly reads tags and entities in its labels. */
const asText = (label) => label?.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function axis(colours, { title, ticktext, ...rest } = {}) {
  return {
    gridcolor: colours.line,
    linecolor: colours.edge,
    zeroline: false,
    automargin: true,
    // On a touch screen a drag has to scroll the page.
    fixedrange: touchScreen.matches,
    title: { text: asText(title), standoff: 8, font: { size: 12 } },
    ticktext: ticktext?.map(asText),
    ...rest,
  };
}

function layoutOf(colours, { x, y, legend, ...rest }) {
  return {
    height: 300,
    margin: { t: 8, r: 12, b: 40, l: 44 },
    paper_bgcolor: colours.surface,
    plot_bgcolor: colours.surface,
    font: { family: colours.font, size: 12, color: colours.muted },
    hoverlabel: { bgcolor: colours.surface, bordercolor: colours.edge, font: { color: colours.text }, namelength: -1 },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", traceorder: "normal", ...legend },
    xaxis: axis(colours, { showline: true, ...x }),
    yaxis: axis(colours, y),
    // The user's zoom outlives new data, but not a change of what the axes measure.
    uirevision: `${x?.title} ${y?.title}`,
    ...rest,
  };
}

export const verticalLine = (x, line) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line });

export class Chart {
  #plot;
  #message = slot();
  #figureOf = null;
  #drawn = null;
  #signal;
  #onPick;

  /** `onPick` gets the x of a point that is clicked. */
  constructor(label, signal, onPick) {
    this.#plot = h("div", { class: "chart", role: "img", "aria-label": label, hidden: true });
    this.#signal = signal;
    this.#onPick = onPick;
    this.element = h("div", this.#message, this.#plot);
    const resizes = new ResizeObserver(() => this.#drawn && this.#render());
    resizes.observe(this.element);
    darkScheme.addEventListener("change", () => this.#render(), { signal });
    signal.addEventListener("abort", () => {
      resizes.disconnect();
      window.Plotly?.purge(this.#plot);
    });
  }

  /** `figureOf` turns the palette into {traces, x, y, ...layout}, and is asked again when the colours change. */
  async draw(figureOf) {
    this.#figureOf = figureOf;
    await loadPlotly();
    await this.#render();
  }

  /** Shows words, or nothing, in place of the chart. */
  say(words) {
    this.#figureOf = null;
    this.#plot.hidden = true;
    show(this.#message, words && empty(words));
  }

  async #render() {
    if (this.#signal.aborted || !this.#figureOf || !window.Plotly) return;
    show(this.#message);
    this.#plot.hidden = false;
    const colours = palette();
    const { traces, ...layout } = this.#figureOf(colours);
    const width = this.element.clientWidth;
    // Redrawing takes the hover label away, and most polls bring nothing new.
    const content = JSON.stringify([traces, layout, width, colours]);
    if (content === this.#drawn) return;
    const first = this.#drawn === null;
    this.#drawn = content;
    const data = traces.map((trace) => ({ type: "scatter", ...trace, name: asText(trace.name) }));
    await window.Plotly.react(this.#plot, data, layoutOf(colours, { ...layout, width }), CONFIG);
    if (first && this.#onPick) this.#plot.on?.("plotly_click", ({ points }) => this.#onPick(points[0].x));
  }
}
