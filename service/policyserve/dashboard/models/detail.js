// One model: what it serves, how it does in the field, and its versions.

import { get, LARGEST_PAGE, modelPath, withQuery } from "../common/api.js";
import { Chart } from "../common/chart.js";
import { h, show, slot } from "../common/dom.js";
import { algorithm, NOTHING, shorten, space } from "../common/format.js";
import { keepFresh, Pager } from "../common/live.js";
import { card, empty, facts, heading, notice } from "../common/widgets.js";
import { Drift } from "./drift.js";
import { serving, versionName } from "./list.js";
import { rollbackButton } from "./promotion.js";
import { scoresFigure, versionsTable } from "./versions.js";

const DRIFT_PAUSE = 60_000;
const LIMITS = "The query token may not promote, download or see logged experience. That needs POLICYSERVE_TOKEN.";

function summary(model) {
  return facts([
    ["Serves", serving(model)],
    ["Best", versionName(model.best_version)],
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
  const { id: name, manages, signal } = view;
  const versionsPath = `${modelPath(name)}/versions`;
  const [above, list] = [slot(), slot()];
  const scores = new Chart("Evaluation return by version", signal);
  const versionsCard = card("Versions", [], scores.element, list);
  const refresh = keepFresh(view, draw);
  const pager = new Pager(versionsPath, refresh);
  let charted = null;
  let driftDue = 0;
  const drift = new Drift(name, signal, () => {
    driftDue = 0;
    refresh();
  });

  async function drawScores(model) {
    const state = JSON.stringify(model);
    if (state === charted) return;
    const { items } = await get(versionsPath, { order: "newest", limit: LARGEST_PAGE });
    const scored = items.filter(({ evaluation }) => evaluation);
    if (scored.length > 1) await scores.draw((colours) => scoresFigure(model, scored, colours));
    else scores.say(null);
    charted = state;
  }

  async function drawDrift() {
    if (!manages || Date.now() < driftDue) return;
    driftDue = Date.now() + DRIFT_PAUSE;
    await drift.load().catch((error) => {
      driftDue = 0;
      throw error;
    });
  }

  async function draw() {
    const [model, { items, buttons }] = await Promise.all([get(modelPath(name)), pager.load({ order: "newest" })]);
    const rollback = manages && (await rollbackButton(model, refresh));
    show(
      above,
      heading(h("h1", name), distributionsLink(model), rollback),
      !manages && notice(LIMITS),
      card(null, [], summary(model)),
    );
    const none = empty("No versions yet. A job registers one when its evaluation improves, and when it ends.");
    show(list, items.length ? versionsTable(model, items, manages, refresh) : none, buttons);
    versionsCard.hidden = false;
    await Promise.all([drawScores(model), drawDrift()]);
  }

  versionsCard.hidden = true;
  view.page.append(above, drift.element, versionsCard);
  await refresh();
}
