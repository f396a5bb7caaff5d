// What a version expects of each action at one observation, alone or against another version.

import { get, getAll, modelPath, versionPath, withQuery } from "../common/api.js";
import { h } from "../common/dom.js";
import { valueOf } from "../common/forms.js";
import { coalesced } from "../common/live.js";
import { card, field, fields, hint, problem, select, suggestions, textInput } from "../common/widgets.js";
import { noModels } from "../models/list.js";
import { Answer } from "./answer.js";
import { StoredEpisode } from "./episode.js";
import { Question } from "./question.js";

/** A model may have thousands of versions, so one is typed and not picked from a list. */
const versionInput = (attributes) => textInput({ list: "selectors", ...attributes });

function selectorsOf(model) {
  return [...Object.keys(model.aliases), ...(model.best_version === null ? [] : ["best"]), "latest"];
}

/** The versions that the selectors name, and the steps of the first one's stored episode. */
async function loadVersions(name, selectors) {
  const find = (selector) => get(versionPath(name, String(selector).replace(/^v(?=\d+$)/, "")));
  const versions = await Promise.all(selectors.filter(Boolean).map(find));
  const [{ version, evaluation }] = versions;
  return { versions, steps: evaluation ? (await get(`${versionPath(name, version)}/episode`)).items : [] };
}

export async function distributionsView({ page, address, signal, manages }) {
  page.append(h("h1", "Distributions"));
  const models = (await getAll("models")).filter((model) => model.latest_version !== null);
  if (!models.length) return page.append(card(null, [], noModels(manages)));
  const name = address.get("model") ?? models[0].name;
  const model = models.find((candidate) => candidate.name === name) ?? (await get(modelPath(name)));
  const usual = model.serving_version ?? model.latest_version ?? "latest";

  const draw = coalesced(() => drawAnswer().catch((error) => answer.say(problem(error))));
  const question = new Question(model, address, draw);
  const episode = new StoredEpisode(model, signal, (step) => question.goTo(step));
  const answer = new Answer(model, signal);
  let loaded = null;

  const version = versionInput({ value: address.get("version"), placeholder: usual, onchange: changeVersions });
  const against = versionInput({ value: address.get("against"), placeholder: "optional", onchange: changeVersions });
  const openModel = ({ target }) => location.assign(withQuery("#/distributions", { model: target.value }));
  const picker = select(
    models.map((other) => [other.name, other.name]),
    { onchange: openModel },
    name,
  );

  function changeVersions() {
    address.set({ model: name, version: valueOf(version), against: valueOf(against) });
    return draw();
  }

  async function load(selectors) {
    loaded = null;
    try {
      loaded = { selectors, ...(await loadVersions(name, selectors)) };
    } catch (error) {
      episode.say(null);
      throw error;
    }
    const requiresMask = loaded.versions.some(({ requires_mask }) => requires_mask);
    question.useEpisode(loaded.versions[0].version, loaded.steps, requiresMask);
  }

  async function drawAnswer() {
    if (signal.aborted) return;
    const selectors = [address.get("version") ?? usual, address.get("against")];
    if (String(selectors) !== String(loaded?.selectors)) await load(selectors);
    const { versions, steps } = loaded;
    await Promise.all([episode.draw(versions[0], steps, question.step), answer.answer(question, versions)]);
  }

  const choices = fields(field("Model", picker), field("Version", version), field("Compare with", against));
  const seen = h("div", { class: "stack" }, question.picturesElement, episode.element);
  page.append(
    card(null, [], choices, model.description && hint(model.description), suggestions("selectors", selectorsOf(model))),
    h("div", { class: "beside" }, seen, answer.element, question.element),
    answer.numbers,
  );
  await changeVersions();
}
