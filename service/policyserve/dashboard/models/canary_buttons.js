// Starting and ending a canary. Both change what live clients get, so both ask first.

import { canaryPath, send } from "../common/api.js";
import { confirmFirst } from "../common/dialogs.js";
import { button, h } from "../common/dom.js";
import { valueOf } from "../common/forms.js";
import { field, fields, notice, numberInput, select } from "../common/widgets.js";

export const PROMOTIONS = { never: "By hand", when_better: "Once it is found better" };
const SPLIT =
  "That share of the alias's episodes of decisions goes to this version. Queries to act are not split. " +
  "A canary that is found worse ends by itself.";

export const shareInput = (name) => numberInput({ name, min: 0, max: 1, step: "any", placeholder: 0.1 });

function askToStart(model, onDone) {
  const served = { production: model.serving_version, ...model.aliases };
  const aliases = Object.entries(served).filter(([, baseline]) => baseline !== null);
  const alias = select(aliases.map(([name, baseline]) => [name, `${name}, now v${baseline}`]));
  const suggested = [model.best_version, model.latest_version].find((other) => other && other !== aliases[0][1]);
  const version = numberInput({ name: "version", min: 1, required: true, value: suggested });
  const share = shareInput("share");
  const promote = select(Object.entries(PROMOTIONS), { name: "promote" });
  const body = () => ({ version: valueOf(version), share: valueOf(share), promote: promote.value });
  const action = () => send("PUT", canaryPath(model.name, alias.value), body());
  const replaced = Object.entries(model.canaries).map(([name, tried]) =>
    notice(`v${tried} is the canary of ${name}. Another version or share there starts the evidence afresh.`, "warning"),
  );
  confirmFirst(
    { title: "Start a canary", submit: "Start", action, onDone },
    fields(field("Version", version), field("Against", alias)),
    fields(field("Share", share), field("Promote", promote)),
    h("p", SPLIT),
    replaced,
  );
}

/** Null where there is no baseline, or no other version to try. */
export function startCanaryButton(model, versionCount, onDone) {
  const hasBaseline = model.serving_version !== null || Object.keys(model.aliases).length > 0;
  return hasBaseline && versionCount > 1 ? button("Start canary", () => askToStart(model, onDone)) : null;
}

export function endCanaryButton({ id, model, alias, version, baseline_version: baseline }, onDone) {
  const action = () => send("DELETE", `${canaryPath(model, alias)}?id=${id}`);
  return button("End canary", () =>
    confirmFirst(
      { title: `End the canary of v${version}?`, submit: "End", action, onDone },
      h("p", `All new episodes of ${alias} will go to v${baseline}. The evidence so far is kept, and stops growing.`),
    ),
  );
}
