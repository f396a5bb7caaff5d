// Moving the production alias. Both moves change what live clients get, so both ask first.

import { get, modelPath, send } from "../common/api.js";
import { confirmFirst } from "../common/dialogs.js";
import { button, h } from "../common/dom.js";
import { notice } from "../common/widgets.js";
import { verdictNotice } from "./verdict.js";

const productionPath = (model) => `${modelPath(model.name)}/aliases/production`;

function consequence(model, before, after) {
  const change = before === null || before === after ? "" : ` instead of v${before}`;
  const pinned = "production" in model.aliases ? "" : " From then on, training no longer changes what it serves.";
  return h("p", `Queries to ${model.name} will be answered by v${after}${change}.${pinned}`);
}

export function promoteButton(model, { version, evaluation, estimate }, onDone) {
  const served = model.serving_version;
  const action = () => send("PUT", productionPath(model), { version, from_version: served });
  const ask = () =>
    confirmFirst(
      { title: `Promote v${version} to production?`, submit: "Promote", action, onDone },
      consequence(model, served, version),
      estimate && verdictNotice(estimate),
      evaluation === null && !estimate?.verdict && notice("No environment has evaluated this version.", "warning"),
    );
  return button("Promote", ask, { disabled: model.aliases.production === version });
}

/** Null where there is nothing to go back to. */
export async function rollbackButton(model, onDone) {
  if (!("production" in model.aliases)) return null;
  const { version, previous_version: previous } = await get(productionPath(model));
  if (previous === null) return null;
  const move = { from_version: version, to_version: previous };
  const action = () => send("POST", `${productionPath(model)}/rollback`, move);
  const label = `Roll back to v${previous}`;
  return button(label, () =>
    confirmFirst({ title: `${label}?`, submit: "Roll back", action, onDone }, consequence(model, version, previous)),
  );
}
