// What the policy is asked: an observation from the stored episode or from the keyboard, and the query's options.

import { Chart } from "../common/chart.js";
import { h, show, slot } from "../common/dom.js";
import { action, json, number } from "../common/format.js";
import { card, field, fields, hint, jsonInput, numberInput, select, valueOf } from "../common/widgets.js";
import { episodeFigure } from "./figures.js";

const DEFAULT_ALPHA = 0.1;
const TYPING_PAUSE = 300;
const RULES = [
  ["", "Mean"],
  ["cvar", "CVaR"],
];

function everyActionAllowed({ n, nvec }) {
  const count = n ?? nvec.flat(Infinity).reduce((product, size) => product * size);
  return Array(count).fill(true);
}

export class Question {
  #observation = jsonInput({ rows: 3, oninput: () => this.#typed(true) });
  #mask = jsonInput({ placeholder: "optional: true or false for each action", oninput: () => this.#typed(true) });
  #candidates = jsonInput({ oninput: () => this.#typed(false) });
  #alpha = numberInput({ min: 0, max: 1, step: "any", placeholder: DEFAULT_ALPHA, oninput: () => this.#typed(false) });
  #rule = select(RULES, { onchange: () => this.#onChange() });
  #slider = h("input", { type: "range", min: 0, value: 0, oninput: () => this.#goTo(this.#slider.valueAsNumber) });
  #caption = slot();
  #steps;
  #chart;
  #onChange;
  #typing;

  /** The stored step that the fields hold, or null once they were edited. */
  step = null;

  /** `earlier` is the question from before the versions changed, whose place and options carry over. */
  constructor({ model, versions, steps, signal, onChange, earlier }) {
    this.#steps = steps;
    this.#onChange = onChange;
    this.#chart = new Chart("Returns along the stored episode", signal, (step) => this.#goTo(step));
    this.#slider.max = steps.length - 1;
    this.#observation.value = json(model.example_observation);
    if (versions.some(({ requires_mask }) => requires_mask))
      this.#mask.value = json(everyActionAllowed(model.action_space));
    if (steps.length) this.#fill(0);
    if (earlier) this.#continueFrom(earlier);

    const discrete = model.algorithm === "qrdqn";
    if (!discrete)
      this.#candidates.placeholder = `optional, such as ${json([model.action_space.low, model.action_space.high])}`;
    const episode = steps.length
      ? [this.#chart.element, field("Step", this.#slider), this.#caption]
      : hint("No environment evaluated this version, so it has no stored episode.");
    this.episodeCard = card("Stored episode", [], episode);
    this.fieldsCard = card(
      "Query",
      [],
      field("Observation, as JSON", this.#observation),
      discrete ? field("Action mask", this.#mask) : field("Candidate actions", this.#candidates),
      fields(field("Tail for CVaR (α)", this.#alpha), discrete && field("Choose by", this.#rule)),
    );
  }

  #continueFrom(earlier) {
    this.#candidates.value = earlier.#candidates.value;
    this.#alpha.value = earlier.#alpha.value;
    this.#rule.value = earlier.#rule.value;
    if (earlier.step && this.#steps.length) return this.#fill(Math.min(earlier.step.step, this.#steps.length - 1));
    this.step = null;
    this.#observation.value = earlier.#observation.value;
    this.#mask.value = earlier.#mask.value || this.#mask.value;
  }

  #fill(index) {
    this.step = this.#steps[index];
    this.#slider.value = index;
    this.#observation.value = json(this.step.observation);
    if (this.step.action_mask) this.#mask.value = json(this.step.action_mask);
  }

  #goTo(index) {
    this.#fill(index);
    this.#onChange();
  }

  #typed(leavesEpisode) {
    if (leavesEpisode) this.step = null;
    clearTimeout(this.#typing);
    this.#typing = setTimeout(this.#onChange, TYPING_PAUSE);
  }

  get byRisk() {
    return this.#rule.value === "cvar";
  }

  /** The body of a query, and the candidate actions apart. It throws where a field is not JSON. */
  read() {
    const alpha = valueOf(this.#alpha);
    const risk = this.byRisk ? { alpha: alpha ?? DEFAULT_ALPHA } : undefined;
    const body = { observation: valueOf(this.#observation), action_mask: valueOf(this.#mask), alpha, risk };
    return { body, candidates: valueOf(this.#candidates) };
  }

  async drawEpisode() {
    const { step } = this;
    if (!this.#steps.length) return;
    const words = step
      ? `At step ${step.step} it took action ${action(step.action)} for a reward of ${number(step.reward)}.`
      : "This is your own observation. Move the slider to return to the episode.";
    show(this.#caption, hint(words));
    await this.#chart.draw((colours) => episodeFigure(this.#steps, step?.step ?? null, colours));
  }
}
