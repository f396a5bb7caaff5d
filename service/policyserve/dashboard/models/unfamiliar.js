// How often each version met an observation that lay far from all it had learned from.

import { count, percent } from "../common/format.js";
import { card, hint, table } from "../common/widgets.js";

const share = ({ unfamiliar, steps }) => `${count(unfamiliar)} (${percent(unfamiliar / steps)})`;

export function unfamiliarCard({ unfamiliar: versions, unfamiliar_days: days }) {
  if (!versions.length) return null;
  const lastDay = new Map(days.map((day) => [day.version, day]));
  const columns = [
    { title: "Version", cell: ({ version }) => `v${version}` },
    { title: "Steps", kind: "number", cell: ({ steps }) => count(steps) },
    { title: "Unfamiliar", kind: "number", cell: share },
    { title: "Last day", kind: "number secondary", cell: ({ version }) => lastDay.get(version).day },
    { title: "On the last day", kind: "number", cell: ({ version }) => share(lastDay.get(version)) },
  ];
  return card(
    "Unfamiliar observations",
    [],
    hint(
      "At these logged steps the observation lay far from all that the version had learned from, so its action was ",
      "a guess. A version that cannot tell is left out.",
    ),
    table(columns, versions.toReversed()),
  );
}
