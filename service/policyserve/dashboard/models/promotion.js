// Moving the production alias. Both moves change what live clients get, so both ask first.

import { aliasPath, send } from "../common/api.js";
import { confirmFirst } from "../common/dialogs.js";
import { button, h } from "../common/dom.js";
import { notice } from "../common/widgets.js";
import { verdictNotice } from "./verdict.js";

const UNEVALUATED = "No environment has evaluated this version.";
const IMPORTED = "This version was imported, and has not been evaluated here. It answers no query for distributions.";

const productionPath = (model) => aliasPath(model.name, "production");

function consequence(model, before, after) {
  const change = before === null || before === after ? "" : ` instead of v${before}`;
  const pinned = "production" in model.aliases ? "" : " From then on, training no longer changes what it serves.";
  const tried = model.canaries.production;
  const ended = tried ? ` This ends the canary of v${tried}.` : "";
  return h("p", `Queries to ${model.name} will be answered by v${after}${change}.${pinned}${ended}`);
}

export function promoteButton(model, { version, evaluation, estimate, imported }, onDone) {
  const served = model.serving_version;
  const action = () => send("PUT", productionPath(model), { version, from_version: served });
  const ask = () =>
    confirmFirst(
      { title: `Promote v${version} to production?`, submit: "Promote", action, onDone },
      consequence(model, served, version),
      estimate && verdictNotice(estimate),
      evaluation === null && !estimate?.verdict && notice(imported ? IMPORTED : UNEVALUATED, "warning"),
    );
  return button("Promote", ask, { disabled: model.aliases.production === version });
}

/** Null where there is nothing to go back to. */
export function rollbackButton(model, { version, previous_version: previous }, onDone) {
  if (previous === null) return null;
  const move = { from_version: version, to_version: previous };
  const action = () => send("POST", `${productionPath(model)}/rollback`, move);
  const label = `Roll back to v${previous}`;
  return button(label, () =>
    confirmFirst({ title: `${label}?`, submit: "Roll back", action, onDone }, consequence(model, version, previous)),
  );
}
