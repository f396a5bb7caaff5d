// The parts that views are made of.

import { Refusal } from "./api.js";
import { button, h, show, slot } from "./dom.js";

let fieldsMade = 0;

export const badge = (text, tone) => h("span", { class: "badge", "data-tone": tone }, text);
export const hint = (...content) => h("p", { class: "hint" }, content);
export const empty = (...content) => h("p", { class: "empty" }, content);
export const row = (...content) => h("div", { class: "row" }, content);
export const heading = (title, ...tools) => h("div", { class: "heading" }, title, row(tools));
export const fields = (...content) => h("div", { class: "fields" }, content);

export function notice(text, tone) {
  return h("p", { class: "notice", "data-tone": tone, role: tone === "bad" ? "alert" : "status" }, text);
}

export function problem(error) {
  // Anything else is a fault of the dashboard, which belongs in the console too.
  if (!(error instanceof Refusal)) console.error(error);
  return notice(error.message, "bad");
}

export function card(title, tools, ...content) {
  return h("section", { class: "card", "aria-label": title }, title && heading(h("h2", title), tools), content);
}

/** Pairs of a name and a value. Entries that are false are skipped. */
export function facts(pairs, size = "") {
  const entries = pairs.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value)));
  return h("dl", { class: `facts ${size}` }, entries);
}

/** A column is {title, cell, kind, help}. Its kind may be "number", and "secondary" to be left out on a phone. */
export function table(columns, items, keyOf) {
  const shown = columns.filter(Boolean);
  const titles = shown.map(({ title, kind, help }) => h("th", { class: kind, title: help, scope: "col" }, title));
  const cells = (item) => shown.map(({ cell, kind }) => h("td", { class: kind }, cell(item)));
  const rows = items.map((item) => h("tr", { "data-key": keyOf?.(item) }, cells(item)));
  return h("div", { class: "scrolls" }, h("table", h("thead", h("tr", titles)), h("tbody", rows)));
}

export function field(label, control, help) {
  control.id = `field-${++fieldsMade}`;
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, help && hint(help));
}

/** Options are pairs of a value and its label. */
export function select(options, attributes = {}, chosen) {
  return h(
    "select",
    attributes,
    options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

export const suggestions = (id, values) =>
  h(
    "datalist",
    { id },
    values.map((value) => h("option", { value })),
  );

export const numberInput = (attributes) => h("input", { type: "number", ...attributes });
export const jsonInput = (attributes) =>
  h("textarea", { rows: 2, spellcheck: "false", autocapitalize: "off", ...attributes });

/** What was typed, as its type of control implies, or undefined where nothing was. */
export function valueOf(control) {
  const text = control.value.trim();
  if (text === "") return undefined;
  if (control.type === "number") return Number(text);
  if (control.type !== "textarea") return text;
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Refusal(`${control.labels[0].textContent}: expected JSON. ${error.message}`);
  }
}

/** A form that cannot be sent twice at once, and shows why its action failed. */
export function form({ submit, action, cancel }, ...content) {
  const outcome = slot();
  const send = h("button", { class: "primary" }, submit);
  async function onsubmit(event) {
    event.preventDefault();
    send.disabled = true;
    show(outcome);
    try {
      await action();
    } catch (error) {
      show(outcome, problem(error));
    }
    send.disabled = false;
  }
  const buttons = h("div", { class: "row end" }, cancel && button("Cancel", cancel), send);
  return h("form", { class: "stack", onsubmit }, content, outcome, buttons);
}

function openDialog(title, contentFor) {
  const close = () => dialog.remove();
  const dialog = h("dialog", { "aria-label": title, onclose: close });
  dialog.append(
    h(
      "div",
      { class: "stack" },
      h("h2", title),
      contentFor(() => dialog.close()),
    ),
  );
  // Inside the page, so that leaving the page dismisses it.
  document.querySelector("main").append(dialog);
  dialog.showModal();
}

/** Asks before acting. The dialog stays open if the action fails. */
export function confirmFirst({ title, submit, action }, ...content) {
  openDialog(title, (close) => form({ submit, cancel: close, action: () => action().then(close) }, content));
}

/** A button that acts at once, and says so if it could not. */
export function actionButton(label, action) {
  const report = (error) =>
    openDialog(`${label} failed`, (close) => [problem(error), h("div", { class: "row end" }, button("Close", close))]);
  return button(label, () => action().catch(report));
}
