// One model: what it serves, how it does in the field, and its versions.

import { get, LARGEST_PAGE, modelPath, withQuery } from "../common/api.js";
import { Chart } from "../common/chart.js";
import { h, show, slot } from "../common/dom.js";
import { algorithm, NOTHING, shorten, space, versionName } from "../common/format.js";
import { keepFresh, Pager } from "../common/live.js";
import { card, empty, facts, heading, hint, notice } from "../common/widgets.js";
import { description, describeButton, labelsCard } from "./description.js";
import { Drift } from "./drift.js";
import { serving } from "./list.js";
import { rollbackButton } from "./promotion.js";
import { Ranking } from "./ranking.js";
import { scoresFigure, versionsTable } from "./versions.js";

const LIMITS = "The query token may not promote, download or see logged experience. That needs POLICYSERVE_TOKEN.";

function summary(model) {
  return facts([
    ["Serves", serving(model)],
    ["Best", model.best_version === null ? "none is scored" : versionName(model.best_version)],
    ["Environment", model.env ?? NOTHING],
    ["Algorithm", algorithm(model.algorithm)],
    ["Observations", shorten(space(model.observation_space), 60)],
    ["Actions", shorten(space(model.action_space), 60)],
  ]);
}

function distributionsLink(model) {
  const href = withQuery("#/distributions", { model: model.name });
  return model.latest_version !== null && h("a", { class: "button", href }, "Distributions");
}

export async function modelView(view) {
  const { id: name, manages, address, signal } = view;
  const versionsPath = `${modelPath(name)}/versions`;
  const [above, reasons, list] = [slot(), slot(), slot()];
  const scores = new Chart("Evaluation return by version", signal);
  const versionsCard = card("Versions", [], scores.element, reasons, list);
  const refresh = keepFresh(view, draw);
  const pager = new Pager(versionsPath, address, refresh);
  const drift = new Drift(view, refresh);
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

  async function draw() {
    const [model, { items, buttons }] = await Promise.all([get(modelPath(name)), pager.load({ order: "newest" })]);
    const rollback = manages && (await rollbackButton(model, refresh));
    ranking = await rank(model);
    show(
      above,
      heading(h("h1", name), distributionsLink(model), manages && describeButton(model, refresh), rollback),
      !manages && notice(LIMITS),
      card(null, [], description(model), summary(model)),
      labelsCard(model),
    );
    const none = empty("No versions yet. A job registers one when its evaluation improves, and when it ends.");
    show(list, items.length ? versionsTable(ranking, items, manages, refresh) : none, buttons);
    versionsCard.hidden = false;
    await Promise.all([drawScores(), manages && drift.follow(model)]);
  }

  versionsCard.hidden = true;
  view.page.append(above, drift.element, versionsCard);
  await refresh();
}
