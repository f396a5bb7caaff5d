// What the policy is asked: an observation from the stored episode or from the user, and the query's options.

import { json, shorten } from "../common/format.js";
import { valueOf } from "../common/forms.js";
import { labelledParts, withLabels } from "../common/labels.js";
import { isPicture, onlyPictures, withoutPictures } from "../common/pictures.js";
import { card, field, fields, hint, jsonInput, numberInput } from "../common/widgets.js";
import { ShownPictures } from "./shown_pictures.js";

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

const maskText = (step) => (step?.action_mask ? json(step.action_mask) : "");

const LONGEST_LEGEND = 300;

/** The labels that may be typed, or what each place in a list stands for, as in a mask. */
function legend(space, name) {
  const parts = labelledParts(space, name).filter((part) => !isPicture(part));
  return parts.map(({ name: part, type, labels }) => {
    const choice = type === "discrete" && name !== "action";
    const words = choice ? `one of ${labels.map(json).join(", ")}` : `[${labels.join(", ")}]`;
    return hint(shorten(`${part}: ${words}`, LONGEST_LEGEND));
  });
}

/** Its fields are made once, and change only when the user types in them or picks a step. */
export class Question {
  #observation = jsonInput({ rows: 3, oninput: () => this.#typed(null) });
  #mask = jsonInput({ placeholder: "optional: true or false for each action", oninput: () => this.#typed() });
  #candidates = jsonInput({ oninput: () => this.#typed() });
  #alpha = numberInput({ min: 0, max: 1, step: "any", placeholder: DEFAULT_ALPHA, oninput: () => this.#typed() });
  #rule;
  #pictures;
  #model;
  #address;
  #onChange;
  #typing;
  #version;
  #steps = null;
  /** The step whose pictures the query holds, whatever has been typed beside them. */
  #frame = null;

  /** The step of the present episode whose observation the fields hold, or null. */
  step = null;

  constructor(model, address, onChange) {
    this.#model = model;
    this.#address = address;
    this.#onChange = onChange;
    this.#rule = address.select("choose", RULES, onChange);
    this.#pictures = new ShownPictures(model.observation_space, () => {
      this.#frame = null;
      this.#typed(null);
    });
    this.picturesElement = this.#pictures.element;
    this.#observation.value = address.get("observation") ?? "";
    this.#mask.value = address.get("mask") ?? "";
    this.#candidates.value = address.get("candidates") ?? "";
    this.#alpha.value = address.get("alpha") ?? "";

    const discrete = model.algorithm === "qrdqn";
    const { low, high } = model.action_space;
    if (!discrete) this.#candidates.placeholder = `optional, such as ${json([low, high])}`;
    const typed = this.picturesElement ? "The rest of the observation" : "Observation";
    this.element = card(
      "Query",
      [],
      !onlyPictures(model.observation_space) && field(`${typed}, as JSON`, this.#observation),
      legend(model.observation_space, "observation"),
      discrete ? field("Action mask", this.#mask) : field("Candidate actions", this.#candidates),
      legend(model.action_space, "action"),
      fields(field("Tail for CVaR (α)", this.#alpha), field("Choose by", this.#rule)),
    );
  }

  #text(observation) {
    const space = this.#model.observation_space;
    return onlyPictures(space) ? "" : json(withoutPictures(space, withLabels(space, observation)));
  }

  #takeFrame(step) {
    this.#frame = this.picturesElement ? step : null;
    if (step) this.#pictures.take(step.observation, `frame ${step.step} of v${this.#version}'s episode`);
    else this.#pictures.take(this.#model.example_observation, "the model's example");
  }

  /** The observation stays. It counts as a step of the new episode only where that has the very same one there. */
  useEpisode(version, steps, requiresMask) {
    const first = this.#steps === null;
    [this.#version, this.#steps] = [version, steps];
    if (first) {
      const step = steps[this.#address.get("step")] ?? steps[0] ?? null;
      this.#takeFrame(step);
      if (!this.#observation.value) {
        this.step = step;
        this.#observation.value = this.#text(step ? step.observation : this.#model.example_observation);
        this.#mask.value ||= maskText(step);
      }
    } else {
      const twin = steps[(this.step ?? this.#frame)?.step];
      const samePictures = twin && this.#pictures.areThoseOf(twin.observation);
      this.#frame = samePictures && this.#frame ? twin : null;
      this.step = samePictures && this.#text(twin.observation) === this.#observation.value ? twin : null;
    }
    if (requiresMask) this.#mask.value ||= json(everyActionAllowed(this.#model.action_space));
    if (!first) this.#remember();
  }

  goTo(index) {
    this.step = this.#steps[index];
    this.#takeFrame(this.step);
    this.#observation.value = this.#text(this.step.observation);
    if (this.step.action_mask) this.#mask.value = maskText(this.step);
    this.#remember();
    this.#onChange();
  }

  #typed(step = this.step) {
    this.step = step;
    this.#remember();
    clearTimeout(this.#typing);
    this.#typing = setTimeout(this.#onChange, TYPING_PAUSE);
  }

  #remember() {
    this.#address.set({
      step: (this.step ?? this.#frame)?.step,
      observation: this.step ? null : this.#observation.value,
      mask: this.#mask.value === maskText(this.step) ? null : this.#mask.value,
      candidates: this.#candidates.value,
      alpha: this.#alpha.value,
    });
  }

  /** The body for `act`, what `quantiles` takes besides, and the step. It throws where a field is not JSON. */
  read() {
    const alpha = valueOf(this.#alpha);
    const risk = this.#rule.value === "cvar" ? { alpha: alpha ?? DEFAULT_ALPHA } : undefined;
    const observation = this.#pictures.complete(valueOf(this.#observation));
    const body = { observation, action_mask: valueOf(this.#mask), risk };
    return { body, alpha, candidates: valueOf(this.#candidates), step: this.step };
  }
}
