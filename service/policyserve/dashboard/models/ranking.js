// Why a model's best version is the best, in words, where its score alone does not show that.

import { NOTHING, withError } from "../common/format.js";
import { isUnsettled } from "../common/settling.js";

const meanOf = ({ evaluation }) => evaluation.mean_return;
const highestOf = (versions) => versions.toSorted((a, b) => meanOf(b) - meanOf(a))[0];
const named = ({ version, evaluation }) => `v${version} (${withError(evaluation, "mean_return", "standard_error")})`;

export class Ranking {
  #best;
  #tasks;
  #unsettled;

  /** `versions` are newest first. */
  constructor(model, versions) {
    this.model = model;
    this.versionCount = versions.length;
    this.#unsettled = new Set(versions.filter(isUnsettled).map(({ version }) => version));
    this.scored = versions.filter(({ evaluation }) => evaluation);
    this.#best = this.scored.find(({ version }) => version === model.best_version);
    this.currentTask = (this.#best ?? this.scored[0])?.task;
    this.#tasks = [...new Set(this.scored.map(({ task }) => task).reverse())];
    this.hasSeveralTasks = this.#tasks.length > 1;
  }

  isSettled(version) {
    return !this.#unsettled.has(version);
  }

  taskName(task) {
    if (task === null) return NOTHING;
    if (task === this.currentTask) return "current";
    const earlier = this.#tasks.filter((other) => other !== this.currentTask);
    return earlier.length > 1 && earlier.includes(task) ? `earlier ${earlier.indexOf(task) + 1}` : "earlier";
  }

  explanations() {
    const { latest_version: latest, serving_version: served } = this.model;
    const unserved = latest !== null && served === null && "Nothing is served until a version is promoted.";
    return [unserved, this.hasSeveralTasks && this.#changeOfTask(), this.#passedOver()].filter(Boolean);
  }

  #highestAboveBest(belongs) {
    return this.#best && highestOf(this.scored.filter((other) => belongs(other) && meanOf(other) > meanOf(this.#best)));
  }

  #changeOfTask() {
    const higher = this.#highestAboveBest(({ task }) => task !== this.currentTask);
    const outcome = higher ? ` That is why ${named(this.#best)} is best, and not ${named(higher)}.` : "";
    return (
      "The task has changed: the environment's code or arguments, or how it is evaluated. " +
      `Scores from an earlier task no longer compete.${outcome}`
    );
  }

  #passedOver() {
    const higher = this.#highestAboveBest(({ task }) => task === this.currentTask);
    return (
      higher &&
      `${named(this.#best)} is best although ${named(higher)} scored higher. The highest of many scores is partly ` +
        "luck, so a finished job's best version is its winner on fresh seeds, and jobs compete by their mean less " +
        "two standard errors."
    );
  }
}
