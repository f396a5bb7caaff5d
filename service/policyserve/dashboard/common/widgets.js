// The parts that views are made of.

import { Refusal } from "./api.js";
import { h } from "./dom.js";

const LONGEST_UNBROKEN = 20;
const MOST_COLUMNS_ON_A_PHONE = 4;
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

function tableCell({ title, cell, kind = "" }, item) {
  const element = h("td", { class: kind, "data-title": title }, cell(item));
  element.classList.toggle("wraps", !/number|buttons/.test(kind) && element.textContent.length > LONGEST_UNBROKEN);
  return element;
}

/**
 * A column is {title, cell, kind, help}. Its kind may be "number", "buttons", and "secondary" to be left out on a phone.
 * Long texts wrap, and on a narrow screen the rows of a wide table do, so that no column goes out of view.
 */
export function table(columns, items, keyOf) {
  const shown = columns.filter(Boolean);
  const titles = shown.map(({ title, kind, help }) => h("th", { class: kind, title: help, scope: "col" }, title));
  const cells = (item) => shown.map((column) => tableCell(column, item));
  const rows = items.map((item) => h("tr", { "data-key": keyOf?.(item) }, cells(item)));
  const primary = shown.filter(({ kind }) => !kind?.includes("secondary"));
  const wide = primary.length > MOST_COLUMNS_ON_A_PHONE || shown.some(({ kind }) => kind === "buttons");
  const element = h("table", { class: wide && "wide" }, h("thead", h("tr", titles)), h("tbody", rows));
  return h("div", { class: "scrolls" }, element);
}

/** Fields that most users leave alone. A form opens the section where one of them is wrong. */
export const foldedFields = (title, ...content) =>
  h("details", h("summary", title), h("div", { class: "stack" }, content));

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

export const textInput = (attributes) => h("input", { autocomplete: "off", autocapitalize: "off", ...attributes });
export const numberInput = (attributes) => h("input", { type: "number", ...attributes });
export const jsonInput = (attributes) =>
  h("textarea", { rows: 2, spellcheck: "false", autocapitalize: "off", ...attributes });
