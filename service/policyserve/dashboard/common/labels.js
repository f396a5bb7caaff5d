// Observations and actions in the words that a model's labels give them.

import { isPicture } from "./pictures.js";

const elementsOf = (value) => [value].flat(Infinity);

/** The parts of a space that have labels, each with the name by which the API knows it. */
export function labelledParts(space, name) {
  if (!space.spaces) return space.labels ? [{ ...space, name }] : [];
  return Object.entries(space.spaces).flatMap(([key, part]) => labelledParts(part, `${name}.${key}`));
}

/** A value that a query takes too, with the label in place of each Discrete's number. */
export function withLabels(space, value) {
  if (space.type === "discrete") return space.labels?.[value - space.start] ?? value;
  if (!space.spaces) return value;
  const parts = Object.entries(space.spaces).map(([key, part]) => [key, withLabels(part, value[key])]);
  return space.type === "dict" ? Object.fromEntries(parts) : parts.map(([, part]) => part);
}

/** Pairs of a name and a text for all that a value holds, but for pictures. `write` formats numbers. */
export function namedValues(space, value, write, path = []) {
  if (isPicture(space)) return [];
  if (space.spaces) {
    return Object.entries(space.spaces).flatMap(([key, part]) => namedValues(part, value[key], write, [...path, key]));
  }
  if (space.labels && space.type !== "discrete") {
    return elementsOf(value).map((element, index) => [space.labels[index], write(element)]);
  }
  return [[path.join(".") || "observation", space.labels ? withLabels(space, value) : write(value)]];
}

export function actionName(space, action, write) {
  if (!space.labels) return write(action);
  if (space.type === "discrete") return withLabels(space, action);
  return namedValues(space, action, write)
    .map((pair) => pair.join(" "))
    .join(", ");
}
