// One model: what it serves, how it does in the field, and its versions.

import { get, LARGEST_PAGE, modelPath, withQuery } from "../common/api.js";
import { Chart } from "../common/chart.js";
import { h, show, slot } from "../common/dom.js";
import { algorithm, NOTHING, shorten, space, versionName } from "../common/format.js";
import { keepFresh, Pager } from "../common/live.js";
import { card, empty, facts, heading, hint, notice } from "../common/widgets.js";
import { historyCard, loadAliases } from "./aliases.js";
import { Canaries } from "./canary.js";
import { startCanaryButton } from "./canary_buttons.js";
import { decisionsCard, rewardWindow } from "./decisions.js";
import { description, describeButton, labelsCard } from "./description.js";
import { Drift } from "./drift.js";
import { serving } from "./list.js";
import { rollbackButton } from "./promotion.js";
import { Ranking } from "./ranking.js";
import { unfamiliarCard } from "./unfamiliar.js";
import { scoresFigure, versionsTable } from "./versions.js";

const LIMITS =
  "The query token may not promote, download, or see canaries or logged experience. That needs POLICYSERVE_TOKEN.";
const NO_VERSIONS = "No versions yet. A job registers them as it learns, and policyserve import adds an ONNX file.";

function summary(model) {
  return facts([
    ["Serves", serving(model)],
    ["Best", model.best_version === null ? "none is scored" : versionName(model.best_version)],
    ["Environment", model.env ?? NOTHING],
    ["Trains with", algorithm(model.algorithm)],
    ["Observations", shorten(space(model.observation_space), 60)],
    ["Actions", shorten(space(model.action_space), 60)],
    ["Reward window", rewardWindow(model)],
  ]);
}

function distributionsLink(model) {
  const href = withQuery("#/distributions", { model: model.name });
  return model.latest_version !== null && h("a", { class: "button", href }, "Distributions");
}

export async function modelView(view) {
  const { id: name, manages, address, signal } = view;
  const versionsPath = `${modelPath(name)}/versions`;
  const [above, decisions, unfamiliar, reasons, list, history] = Array.from({ length: 6 }, slot);
  const scores = new Chart("Evaluation return by version", signal);
  const versionsCard = card("Versions", [], scores.element, reasons, list);
  const refresh = keepFresh(view, draw);
  const pager = new Pager(versionsPath, address, refresh);
  const drift = new Drift(view, refresh);
  const canaries = new Canaries(view, refresh);
  let ranking = null;

  /** The model's own record changes with each new version, so the long list is read only then. */
  async function rank(model) {
    if (JSON.stringify(model) === JSON.stringify(ranking?.model)) return ranking;
    return new Ranking(model, (await get(versionsPath, { order: "newest", limit: LARGEST_PAGE })).items);
  }

  function drawScores() {
    const drawn = ranking;
    const explanations = drawn.explanations().map((words) => hint(words));
    show(reasons, explanations);
    return drawn.scored.length > 1 ? scores.draw((colours) => scoresFigure(drawn, colours)) : scores.say(null);
  }

  async function drawExperience() {
    const experience = await drift.load();
    show(decisions, decisionsCard(ranking.model, experience.decisions, refresh));
    show(unfamiliar, unfamiliarCard(experience));
    await drift.draw(experience, ranking);
  }

  function buttonsOf(model, production) {
    return [
      describeButton(model, refresh),
      startCanaryButton(model, ranking.versionCount, () => canaries.open(null)),
      production && rollbackButton(model, production, refresh),
    ];
  }

  async function draw() {
    const [model, { items, buttons }] = await Promise.all([get(modelPath(name)), pager.load({ order: "newest" })]);
    const { production, shown } = await loadAliases(model, address);
    ranking = await rank(model);
    show(
      above,
      heading(h("h1", name), distributionsLink(model), manages && buttonsOf(model, production)),
      !manages && notice(LIMITS),
      card(null, [], description(model), summary(model)),
      labelsCard(model),
    );
    show(list, items.length ? versionsTable(ranking, items, manages, refresh) : empty(NO_VERSIONS), buttons);
    show(history, shown && historyCard(model, shown, address, refresh));
    versionsCard.hidden = false;
    await Promise.all([drawScores(), manages && drawExperience(), manages && canaries.follow(model)]);
  }

  versionsCard.hidden = true;
  view.page.append(above, canaries.element, decisions, drift.element, unfamiliar, versionsCard, history);
  await refresh();
}
