// Where an alias has pointed, why it moved, and on what evidence.

import { aliasPath, get } from "../common/api.js";
import { h } from "../common/dom.js";
import { count, counted, NOTHING, time } from "../common/format.js";
import { card, hint, table } from "../common/widgets.js";
import { difference, verdictBadge } from "./verdict.js";

const MOST_UNFOLDED = 5;
const MOVES = { set: "set to", rollback: "rolled back to" };

function evidenceOf({ evidence }) {
  if (!evidence) return NOTHING;
  const { canary_episodes: own, baseline_episodes: others, baseline_version: baseline } = evidence;
  return [verdictBadge(evidence), hint(`${counted(own, "episode")} against ${count(others)} of v${baseline}`)];
}

const MOVE_COLUMNS = [
  { title: "When", cell: ({ at }) => time(at) },
  { title: "Move", cell: ({ action, version }) => (action === "delete" ? "deleted" : `${MOVES[action]} v${version}`) },
  { title: "Reason", cell: ({ reason }) => reason ?? "By hand." },
];
const EVIDENCE_COLUMNS = [
  { title: "Evidence", help: "Of the canary that this move promoted", cell: evidenceOf },
  {
    title: "Difference",
    kind: "number",
    help: "In mean return, with its 95% interval",
    cell: ({ evidence }) => (evidence ? difference(evidence) : NOTHING),
  },
];

/** The aliases that the page needs: production, for its rollback, and the one whose history is shown. */
export async function loadAliases(model, address) {
  const names = Object.keys(model.aliases);
  const chosen = [address.get("alias"), "production", names[0]].find((name) => names.includes(name));
  const load = (name) => (names.includes(name) ? get(aliasPath(model.name, name)) : null);
  const production = load("production");
  const loaded = await Promise.all([production, chosen === "production" ? production : load(chosen)]);
  return { production: loaded[0], shown: loaded[1] };
}

export function historyCard(model, { alias, history }, address, onChoice) {
  const others = Object.keys(model.aliases).filter((name) => name !== alias);
  const options = [alias, ...others].map((name) => [name, name]);
  const chooser = address.select("alias", options, onChoice, { "aria-label": "Alias", "data-key": String(options) });
  const columns = [...MOVE_COLUMNS, ...(history.some(({ evidence }) => evidence) ? EVIDENCE_COLUMNS : [])];
  const older = history.slice(MOST_UNFOLDED);
  return card(
    "Alias history",
    others.length ? chooser : hint(alias),
    table(columns, history.slice(0, MOST_UNFOLDED)),
    older.length > 0 && h("details", h("summary", counted(older.length, "older move")), table(columns, older)),
  );
}
