// What people have written about a model: its description and its labels.

import { modelPath, send } from "../common/api.js";
import { confirmFirst } from "../common/dialogs.js";
import { button, h } from "../common/dom.js";
import { count } from "../common/format.js";
import { labelledParts } from "../common/labels.js";
import { card, field, table } from "../common/widgets.js";

const MOST_LABELS = 100;

export const description = (model) => model.description && h("p", { class: "prose" }, model.description);

export function describeButton(model, onDone) {
  return button("Edit description", () => {
    const text = h("textarea", { name: "description", class: "prose", rows: 6 }, model.description);
    const action = () => send("PATCH", modelPath(model.name), { description: text.value.trim() || null });
    confirmFirst({ title: "Describe this model", submit: "Save", action, onDone }, field("Description", text));
  });
}

function listed({ type, start, labels }) {
  const place = (index) => (type === "discrete" ? `${start + index}:` : `[${index}]`);
  const shown = labels.slice(0, MOST_LABELS).map((label, index) => `${place(index)} ${label}`);
  return shown.join(", ") + (labels.length > MOST_LABELS ? ` and ${count(labels.length - MOST_LABELS)} more` : "");
}

const COLUMNS = [
  { title: "Part", cell: ({ name }) => name },
  { title: "Labels", cell: listed },
];

export function labelsCard({ observation_space: observations, action_space: actions }) {
  const parts = [...labelledParts(observations, "observation"), ...labelledParts(actions, "action")];
  return parts.length > 0 && card("Labels", [], table(COLUMNS, parts));
}
