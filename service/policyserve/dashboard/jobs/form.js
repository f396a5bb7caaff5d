// The form that starts a job. It checks little: the API's own words say what is wrong.

import { create, getAll } from "../common/api.js";
import { h } from "../common/dom.js";
import { form, valueOf } from "../common/forms.js";
import {
  card,
  field,
  fields,
  foldedFields,
  jsonInput,
  numberInput,
  select,
  suggestions,
  textInput,
} from "../common/widgets.js";
import { shareInput } from "../models/canary_buttons.js";

const SOURCES = [
  ["environment", "An environment"],
  ["experience", "Logged experience"],
];
const ALGORITHMS = [
  ["", "From the actions"],
  ["qrdqn", "QR-DQN"],
  ["ddpg", "DDPG"],
];
const PRESETS = [
  ["default", "default"],
  ["paper", "paper"],
];
const TIME_LIMITS = [
  ["", "From the observation"],
  ["ends", "Ends the task"],
  ["cuts", "Cuts a task that goes on"],
];

const CANARIES = [
  ["", "None"],
  ["never", "Promote it by hand"],
  ["when_better", "Promote it once better"],
];

/** A control's name is its place in the request, such as `evaluation.every`. */
function requestFrom(element) {
  const request = {};
  for (const control of element.querySelectorAll("[name]:enabled")) {
    const value = valueOf(control);
    const [key, inner] = control.name.split(".");
    if (value !== undefined) request[key] = inner ? { ...request[key], [inner]: value } : value;
  }
  return request;
}

function periodFields() {
  const moment = (end) => textInput({ name: `experience.${end}`, placeholder: "optional, such as 2027-01-31" });
  return fields(
    field("Log from", moment("from"), "Episodes that ended at or after this date or time."),
    field("Log to", moment("to"), "And before this one. Without a zone, both are UTC."),
  );
}

function canaryFields() {
  const terms = [shareInput("canary.share"), textInput({ name: "canary.alias", placeholder: "production" })];
  const fitTerms = () => terms.forEach((control) => (control.disabled = !promote.value));
  const promote = select(CANARIES, { name: "canary.promote", onchange: fitTerms });
  fitTerms();
  return fields(
    field("Canary", promote, "Tries the result on a share of live decisions."),
    field("Share of episodes", terms[0]),
    field("Of the alias", terms[1]),
  );
}

function advancedFields() {
  const automatic = (name) => numberInput({ name: `evaluation.${name}`, min: 1, placeholder: "automatic" });
  return foldedFields(
    "Advanced",
    fields(
      field("Algorithm", select(ALGORITHMS, { name: "algorithm" })),
      field("Preset", select(PRESETS, { name: "preset" })),
      field("Start from", textInput({ name: "init_from", placeholder: "name@version" })),
    ),
    fields(
      field("Evaluate every", automatic("every")),
      field("Episodes to evaluate", automatic("episodes")),
      field("Cap on an episode", automatic("max_steps")),
    ),
    fields(
      field(
        "Most environment steps",
        numberInput({ name: "max_environment_steps", min: 1, placeholder: "three times the steps" }),
        "Training, evaluating and settling together.",
      ),
      field(
        "Time limit",
        select(TIME_LIMITS, { name: "time_limit" }),
        "By default it ends the task if the observation has a clock.",
      ),
      field(
        "History",
        numberInput({ name: "history", min: 1, placeholder: 1 }),
        "How many recent observations the policy sees.",
      ),
    ),
    field("Environment arguments", jsonInput({ name: "env_kwargs", placeholder: '{"map_name": "8x8"}' })),
    field(
      "Hyperparameters",
      jsonInput({ name: "hyperparameters", placeholder: '{"gamma": 0.95, "hidden_sizes": [64, 64]}' }),
      "JSON. Whatever is left out comes from the preset.",
    ),
  );
}

export async function newJobView({ page, address, signal }) {
  const [environments, models] = await Promise.all([getAll("environments"), getAll("models")]);
  const source = address.select("source", SOURCES, fitToSource, { name: "source" });
  const env = textInput({ name: "env", list: "environments" });
  const model = textInput({ name: "model", list: "models", value: address.get("model") });
  const steps = numberInput({ name: "steps", min: 1 });
  const period = periodFields();

  function fitToSource() {
    const logged = source.value === "experience";
    Object.assign(env, { required: !logged, placeholder: logged ? "optional" : "such as CartPole-v1" });
    Object.assign(model, {
      required: logged,
      placeholder: logged ? "whose experience" : "optional",
    });
    steps.labels[0].textContent = logged ? "Updates" : "Steps";
    steps.placeholder = logged ? "by the log's size" : "100000";
    period.hidden = !logged;
    for (const control of period.querySelectorAll("input")) control.disabled = !logged;
  }

  async function start() {
    const job = await create("jobs", requestFrom(page));
    if (!signal.aborted) location.assign(`#/jobs/${job.id}`);
  }

  const content = form(
    { submit: "Start job", action: start, cancel: () => location.assign("#/jobs") },
    fields(field("Learn from", source), field("Environment", env), field("Model", model)),
    period,
    fields(
      field("Steps", steps),
      field("Target return", numberInput({ name: "target_return", step: "any" }), "The job ends once it is met."),
      field("Seed", numberInput({ name: "seed", min: 0, placeholder: "random" })),
    ),
    canaryFields(),
    advancedFields(),
    suggestions("environments", environments),
    suggestions(
      "models",
      models.map(({ name }) => name),
    ),
  );
  page.append(h("div", { class: "narrow stack" }, h("h1", "New job"), card(null, [], content)));
  // A detached field has no labels.
  if (signal.aborted) return;
  fitToSource();
  (env.required ? env : model).focus();
}
