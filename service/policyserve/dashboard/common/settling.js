// One look for the figures of a version that has not been settled, wherever they stand.

import { h } from "./dom.js";
import { badge } from "./widgets.js";

export const NOT_SETTLED = "not settled";
export const ROUGH_FIGURES = "≈ marks predictions of a version that is not settled. They may be far from the truth.";

/** An imported version predicts nothing, so it has nothing to settle. */
export const isUnsettled = ({ settled, imported }) => !settled && !imported;
export const unsettledBadge = () => badge(NOT_SETTLED, "warning");

/** A predicted figure, which is marked unless its version is settled. */
export const predicted = (text, settled) =>
  settled ? text : h("span", { class: "rough", title: `A rough figure: its version is ${NOT_SETTLED}` }, "≈ ", text);

/** The name of a line in a chart. */
export const predictedName = (name, settled) => (settled ? name : `${name}, ${NOT_SETTLED}`);
