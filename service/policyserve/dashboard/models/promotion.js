// Moving the production alias. Both moves change what live clients get, so both ask first.

import { get, modelPath, send } from "../common/api.js";
import { button, h } from "../common/dom.js";
import { confirmFirst, notice } from "../common/widgets.js";

const productionPath = (model) => `${modelPath(model.name)}/aliases/production`;

function consequence(model, version) {
  const before = model.serving_version;
  const change = before === null || before === version ? "" : ` instead of v${before}`;
  const pinned = "production" in model.aliases ? "" : " From then on, training no longer changes what it serves.";
  return h("p", `Queries to ${model.name} will be answered by v${version}${change}.${pinned}`);
}

export function promoteButton(model, { version, evaluation }, onChange) {
  const action = () => send("PUT", productionPath(model), { version }).then(onChange);
  const ask = () =>
    confirmFirst(
      { title: `Promote v${version} to production?`, submit: "Promote", action },
      consequence(model, version),
      evaluation === null && notice("No environment has evaluated this version.", "warning"),
    );
  return button("Promote", ask, { disabled: model.aliases.production === version });
}

/** Null where there is nothing to go back to. */
export async function rollbackButton(model, onChange) {
  if (!("production" in model.aliases)) return null;
  const { version, previous_version: previous } = await get(productionPath(model));
  if (previous === null) return null;
  const action = () => send("POST", `${productionPath(model)}/rollback`, { from_version: version }).then(onChange);
  const label = `Roll back to v${previous}`;
  return button(label, () =>
    confirmFirst({ title: `${label}?`, submit: "Roll back", action }, consequence(model, previous)),
  );
}
