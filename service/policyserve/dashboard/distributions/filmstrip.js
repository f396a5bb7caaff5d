// Frames from all through a stored episode, to pick a step by sight.

import { button, h } from "../common/dom.js";
import { picturesOf } from "../common/pictures.js";

const MOST_FRAMES = 10;

function evenlySpaced(steps) {
  if (steps.length <= MOST_FRAMES) return steps;
  const stride = (steps.length - 1) / (MOST_FRAMES - 1);
  return Array.from({ length: MOST_FRAMES }, (_, at) => steps[Math.round(at * stride)]);
}

export class Filmstrip {
  #picture;
  #onPick;
  #steps = null;

  element = h("div", { class: "filmstrip", hidden: true });

  /** Of several pictures it shows the first. */
  constructor(space, onPick) {
    [this.#picture] = picturesOf(space);
    this.#onPick = onPick;
  }

  #frame({ step, observation }) {
    const canvas = h("canvas", { class: "picture" });
    this.#picture.paint(canvas, this.#picture.within(observation));
    return button([canvas, step], () => this.#onPick(step), { "aria-label": `Frame ${step}`, value: step });
  }

  /** `at` is the number of the chosen step, if there is one. */
  draw(steps, at) {
    this.element.hidden = !this.#picture || !steps.length;
    if (this.element.hidden) return;
    if (steps !== this.#steps) this.element.replaceChildren(...evenlySpaced(steps).map((step) => this.#frame(step)));
    this.#steps = steps;
    for (const frame of this.element.children) frame.ariaPressed = Number(frame.value) === at;
  }
}
