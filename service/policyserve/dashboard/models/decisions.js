// How many decisions a model has made, what became of them, and how long each waits for its reward.

import { modelPath, send } from "../common/api.js";
import { confirmFirst } from "../common/dialogs.js";
import { button } from "../common/dom.js";
import { count, counted } from "../common/format.js";
import { valueOf } from "../common/forms.js";
import { card, facts, field, hint, notice, numberInput } from "../common/widgets.js";

const UNITS = [
  [86_400, "day"],
  [3600, "hour"],
  [60, "minute"],
];

/** In the largest unit that gives it exactly. */
export function rewardWindow({ reward_window_seconds: seconds }) {
  const [size, unit] = UNITS.find(([length]) => seconds % length === 0) ?? [];
  return unit ? counted(seconds / size, unit) : `${seconds} s`;
}

function askForWindow(model, onDone) {
  const input = (name) => numberInput({ name, step: "any", required: true, value: model[name] });
  const [seconds, reward] = [input("reward_window_seconds"), input("default_reward")];
  const body = () => ({ reward_window_seconds: valueOf(seconds), default_reward: valueOf(reward) });
  confirmFirst(
    { title: "Wait for rewards", submit: "Save", action: () => send("PATCH", modelPath(model.name), body()), onDone },
    field("Reward window, in seconds", seconds),
    field("Default reward", reward, "A decision gets it when its window ends without an outcome."),
    notice("Both also apply to the decisions that are pending, so a shorter window may close them at once.", "warning"),
  );
}

/** Nothing for a model that has had no decision and no outcome. */
export function decisionsCard(model, counts, onChange) {
  if (!Object.values(counts).some(Boolean)) return null;
  const { late_outcomes: late, unknown_outcomes: unknown } = counts;
  return card(
    "Decisions",
    button("Edit window", () => askForWindow(model, onChange)),
    facts([
      ["Made", count(counts.made)],
      ["Pending", count(counts.pending)],
      ["Rewarded", count(counts.rewarded)],
      [`Given the default of ${model.default_reward}`, count(counts.defaulted)],
      ["Late outcomes", count(late)],
      ["Unknown outcomes", count(unknown)],
    ]),
    hint(
      `A decision is pending until its window of ${rewardWindow(model)} and its episode have ended. `,
      late > 0 && "Late outcomes came after the window, and were refused. A longer window would take them. ",
      unknown > 0 && "Unknown outcomes named no decision of this model.",
    ),
  );
}
