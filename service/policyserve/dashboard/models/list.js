// All models, and what each one serves.

import { h, link, show, slot } from "../common/dom.js";
import { algorithm, NOTHING, shorten, space, versionName } from "../common/format.js";
import { keepFresh, Pager } from "../common/live.js";
import { badge, card, empty, hint, row, table } from "../common/widgets.js";

export function serving(model) {
  if (model.serving_version === null) return "nothing";
  const why = "production" in model.aliases ? badge("production", "good") : badge("best", "accent");
  const tried = model.canaries.production;
  return row(versionName(model.serving_version), why, tried && badge(`canary v${tried}`, "accent"));
}

export function noModels(manages) {
  return empty("No models yet. ", manages && link("#/jobs/new", "Start a job to train one."));
}

function named({ name, description }) {
  return [link(`#/models/${name}`, name), description && hint(shorten(description, 80))];
}

const COLUMNS = [
  { title: "Model", cell: named },
  { title: "Serves", help: "What a query to the bare name gets", cell: serving },
  { title: "Latest", cell: (model) => versionName(model.latest_version) },
  { title: "Environment", kind: "secondary", cell: (model) => model.env ?? NOTHING },
  { title: "Trains with", kind: "secondary", cell: (model) => algorithm(model.algorithm) },
  { title: "Observations", kind: "secondary", cell: (model) => shorten(space(model.observation_space), 40) },
  { title: "Actions", kind: "secondary", cell: (model) => shorten(space(model.action_space), 24) },
];

export async function modelsView(view) {
  const list = slot();
  const refresh = keepFresh(view, async () => {
    const { items, buttons } = await pager.load();
    show(list, items.length ? table(COLUMNS, items, (model) => model.name) : noModels(view.manages), buttons);
  });
  const pager = new Pager("models", view.address, refresh);
  view.page.append(h("h1", "Models"), card(null, [], list));
  await refresh();
}
