// A chart that is redrawn as data arrive. It keeps colours, hiding and zoom with the things that they belong to.

import { button, h, show, slot } from "./dom.js";
import { CONFIG, layoutOf, loadPlotly, palette, traceOf } from "./plotly.js";
import { empty } from "./widgets.js";

const darkScheme = matchMedia("(prefers-color-scheme: dark)");

export function faded(colour, opacity) {
  const channels = colour.match(/\w\w/g).map((pair) => parseInt(pair, 16));
  return `rgba(${channels.join(",")},${opacity})`;
}

export const verticalLine = (x, line) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line });

export function horizontalLine(y, color, text = "") {
  const label = { text, textposition: "start", yanchor: "top", font: { size: 11, color } };
  return { type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: { color, width: 1, dash: "dash" }, label };
}

const keyOf = (trace) => trace.key ?? trace.name;

/** The place in the palette that the id points to, or the next one that is free. */
function freePlace(id, taken, size) {
  const places = Array.from({ length: size }, (_, offset) => (id + offset) % size);
  return places.find((place) => !taken.includes(place)) ?? places[0];
}

/** Whether a figure shows the same things as before, with at most some points added. Only then does a zoom still fit. */
function continues(before, after) {
  const frame = ({ traces, x, y, shapes }) => JSON.stringify([traces.map(keyOf), x?.title, y?.title, shapes]);
  const grew = (trace, index) =>
    ["x", "y"].every((axis) => trace[axis].every((value, at) => value === after.traces[index][axis][at]));
  return frame(before) === frame(after) && before.traces.every(grew);
}

export class Chart {
  #plot;
  #message = slot();
  #unzoom = button("Reset zoom", () => this.#resetZoom(), { hidden: true });
  #figureOf = null;
  #figure = null;
  #drawn = null;
  #colourPlaces = new Map();
  #hiddenKeys = new Set();
  #zoomRevision = 1;
  #signal;
  #onPick;

  /** `onPick` gets the x of a point that is clicked. */
  constructor(label, signal, onPick) {
    this.#plot = h("div", { class: "chart", role: "img", "aria-label": label, hidden: true });
    this.#signal = signal;
    this.#onPick = onPick;
    this.element = h("div", { class: "zoomable" }, this.#message, this.#plot, this.#unzoom);
    const resizes = new ResizeObserver(() => this.#drawn && this.#render());
    resizes.observe(this.element);
    darkScheme.addEventListener("change", () => this.#render(), { signal });
    signal.addEventListener("abort", () => {
      resizes.disconnect();
      window.Plotly?.purge(this.#plot);
    });
  }

  /**
   * `figureOf` turns the palette into {traces, x, y, ...layout}, and is asked again when the colours change.
   * `palette.of(id)` is the colour of a job or a version. A trace is known by its `key`, or else by its name.
   */
  async draw(figureOf) {
    this.#figureOf = figureOf;
    await loadPlotly();
    await this.#render();
  }

  /** Shows words, or nothing, in place of the chart. */
  say(words) {
    this.#figureOf = null;
    this.#plot.hidden = true;
    this.#forgetZoom();
    show(this.#message, words && empty(words));
  }

  #forgetZoom() {
    if (!this.#unzoom.hidden) this.#zoomRevision += 1;
    this.#unzoom.hidden = true;
  }

  #resetZoom() {
    this.#forgetZoom();
    return this.#render();
  }

  #compose(colours) {
    const [before, now] = [this.#colourPlaces, new Map()];
    const of = (id) => {
      const taken = [...before.values(), ...now.values()];
      now.set(id, now.get(id) ?? before.get(id) ?? freePlace(id, taken, colours.series.length));
      return colours.series[now.get(id)];
    };
    this.#colourPlaces = now;
    return this.#figureOf({ ...colours, of });
  }

  #noteHiding() {
    this.#figure.traces.forEach((trace, index) => {
      if (this.#plot.data[index].visible === "legendonly") this.#hiddenKeys.add(keyOf(trace));
      else this.#hiddenKeys.delete(keyOf(trace));
    });
  }

  #listen() {
    this.#plot.on("plotly_restyle", () => this.#noteHiding());
    this.#plot.on("plotly_doubleclick", () => setTimeout(() => this.#resetZoom()));
    this.#plot.on("plotly_click", ({ points }) => this.#onPick?.(points[0].x));
    this.#plot.on("plotly_relayout", (changes) => {
      if (Object.keys(changes).some((name) => name.includes(".range"))) this.#unzoom.hidden = false;
    });
  }

  async #render() {
    if (this.#signal.aborted || !this.#figureOf || !window.Plotly) return;
    show(this.#message);
    this.#plot.hidden = false;
    const colours = palette();
    const figure = this.#compose(colours);
    if (this.#figure && !continues(this.#figure, figure)) this.#forgetZoom();
    this.#figure = figure;
    const width = this.element.clientWidth;
    // Redrawing takes the hover label away, and most polls bring nothing new.
    const content = JSON.stringify([figure, width, colours, this.#zoomRevision]);
    if (content === this.#drawn) return;
    const first = this.#drawn === null;
    this.#drawn = content;
    const { traces, ...layout } = figure;
    const visibility = (trace) => (keyOf(trace) && this.#hiddenKeys.has(keyOf(trace)) ? "legendonly" : true);
    const data = traces.map((trace) => traceOf({ ...trace, visible: visibility(trace) }));
    await window.Plotly.react(this.#plot, data, layoutOf(colours, { ...layout, width }, this.#zoomRevision), CONFIG);
    if (first && !this.#signal.aborted) this.#listen();
  }
}
