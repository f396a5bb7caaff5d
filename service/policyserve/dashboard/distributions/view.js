// What a version expects of each action at one observation, alone or against another version.

import { get, getAll, modelPath, versionPath, withQuery } from "../common/api.js";
import { h, remember, show, slot } from "../common/dom.js";
import { coalesced } from "../common/live.js";
import { card, field, fields, problem, select, suggestions, valueOf } from "../common/widgets.js";
import { noModels } from "../models/list.js";
import { Answer } from "./answer.js";
import { Question } from "./question.js";

/** A model may have thousands of versions, so one is typed and not picked from a list. */
const versionInput = (attributes) =>
  h("input", { list: "selectors", autocomplete: "off", autocapitalize: "off", ...attributes });

function selectorsOf(model) {
  return [...Object.keys(model.aliases), ...(model.best_version === null ? [] : ["best"]), "latest"];
}

export async function distributionsView({ page, query, signal, manages }) {
  page.append(h("h1", "Distributions"));
  const models = (await getAll("models")).filter((model) => model.latest_version !== null);
  if (!models.length) return page.append(card(null, [], noModels(manages)));
  const name = query.get("model") ?? models[0].name;
  const model = models.find((candidate) => candidate.name === name) ?? (await get(modelPath(name)));
  const usual = model.serving_version ?? model.latest_version ?? "latest";

  const [trouble, results] = [slot(), slot()];
  const load = coalesced(() =>
    loadVersions().then(
      () => show(trouble),
      (error) => show(trouble, problem(error)),
    ),
  );
  const version = versionInput({ value: query.get("version"), placeholder: usual, onchange: load });
  const against = versionInput({ value: query.get("against"), placeholder: "optional", onchange: load });
  const openModel = ({ target }) => location.assign(withQuery("#/distributions", { model: target.value }));
  const picker = select(
    models.map((other) => [other.name, other.name]),
    { onchange: openModel },
    name,
  );

  let question = null;
  let answer = null;
  let shown = new AbortController();
  signal.addEventListener("abort", () => shown.abort());

  const draw = coalesced(() => Promise.all([question.drawEpisode(), answer.answer(question)]));
  const redraw = () => draw().catch((error) => show(trouble, problem(error)));

  async function loadVersions() {
    if (signal.aborted) return;
    remember(withQuery("#/distributions", { model: name, version: valueOf(version), against: valueOf(against) }));
    const selectors = [valueOf(version) ?? usual, valueOf(against)].filter(Boolean);
    const versions = await Promise.all(
      selectors.map((selector) => get(versionPath(name, String(selector).replace(/^v(?=\d+$)/, "")))),
    );
    const steps = versions[0].evaluation ? (await get(`${versionPath(name, versions[0].version)}/episode`)).items : [];
    if (signal.aborted) return;
    shown.abort();
    shown = new AbortController();
    question = new Question({ model, versions, steps, signal: shown.signal, onChange: redraw, earlier: question });
    answer = new Answer(model, versions, shown.signal);
    results.replaceChildren(
      h("div", { class: "beside" }, question.episodeCard, answer.element, question.fieldsCard),
      answer.numbers,
    );
    await draw();
  }

  const choices = fields(field("Model", picker), field("Version", version), field("Compare with", against));
  page.append(card(null, [], choices, suggestions("selectors", selectorsOf(model))), trouble, results);
  await load();
}
