// A version's stored episode, to pick a step from.

import { Chart } from "../common/chart.js";
import { h, show, slot } from "../common/dom.js";
import { action, number, shorten } from "../common/format.js";
import { actionName, labelledParts, namedValues } from "../common/labels.js";
import { card, facts, field, hint } from "../common/widgets.js";
import { episodeFigure } from "./figures.js";
import { Filmstrip } from "./filmstrip.js";

const MOST_VALUES = 24;

/** Without labels this would only repeat the query's JSON. */
function observed({ observation_space: space }, step) {
  if (!step || !labelledParts(space, "observation").length) return null;
  return facts(namedValues(space, step.observation, action).slice(0, MOST_VALUES), "small");
}

function caption(model, version, step) {
  if (!step) return `The query's observation is not from v${version}'s episode. Move the slider to take one that is.`;
  const name = shorten(actionName(model.action_space, step.action, action), 60);
  const taken = `At step ${step.step}, v${version} took action ${name}`;
  const outcome =
    step.realised_return === null
      ? "The episode was cut too soon after it for the return to be known."
      : `The return that followed was ${number(step.realised_return)}.`;
  return `${taken} for a reward of ${number(step.reward)}. ${outcome}`;
}

export class StoredEpisode {
  #model;
  #slider;
  #sliderField;
  #caption = slot();
  #chart;
  #filmstrip;

  /** `onPick` gets the number of a step. */
  constructor(model, signal, onPick) {
    this.#model = model;
    this.#chart = new Chart("Returns along the stored episode", signal, onPick);
    this.#slider = h("input", { type: "range", min: 0, value: 0, oninput: () => onPick(this.#slider.valueAsNumber) });
    this.#sliderField = field("Step", this.#slider);
    this.#filmstrip = new Filmstrip(model.observation_space, onPick);
    const parts = [this.#filmstrip.element, this.#chart.element, this.#sliderField, this.#caption];
    this.element = card("Stored episode", [], parts);
    this.say(null);
  }

  /** Shows words, or nothing, in place of the episode. */
  say(words) {
    this.#sliderField.hidden = true;
    this.#filmstrip.draw([]);
    this.#chart.say(null);
    show(this.#caption, words && hint(words));
  }

  /** `step` is the one that the query holds, or null. */
  async draw({ version, imported, settled }, steps, step) {
    const why = imported ? "This version was imported" : "No environment evaluated this version";
    if (!steps.length) return this.say(`${why}, so it has no stored episode.`);
    this.#filmstrip.draw(steps, step?.step);
    this.#sliderField.hidden = false;
    this.#slider.max = steps.length - 1;
    if (step) this.#slider.value = step.step;
    show(this.#caption, hint(caption(this.#model, version, step)), observed(this.#model, step));
    await this.#chart.draw((colours) => episodeFigure(steps, step?.step ?? null, settled, colours));
  }
}
