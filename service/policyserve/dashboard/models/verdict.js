// What a log or a canary says about a version. An estimate without a verdict is only the policy's opinion of itself,
// so it is not shown.

import { NOTHING, range, signed, withError } from "../common/format.js";
import { badge, hint, notice } from "../common/widgets.js";

export const TONES = { better: "good", worse: "bad", unknown: "warning" };
const FINDINGS = {
  better: "is better than whatever made the log.",
  worse: "is worse than whatever made the log.",
  unknown: "may be better or worse than whatever made the log.",
};
const NOT_JUDGED = "has no verdict, because release 0.1.0 trained it. Train from the log again to get one.";

export const verdictBadge = ({ verdict }) => badge(verdict ?? "not judged", TONES[verdict]);
export const estimatedReturn = (estimate) => (estimate?.verdict ? withError(estimate, "predicted_return") : NOTHING);

/** Without an interval, a difference is noise that would be read as a finding. */
export function difference(evidence) {
  return evidence.interval ? [signed(evidence.difference), hint(range(evidence.interval))] : "cannot tell";
}

export function verdictNotice({ verdict, reason }, subject = "This version") {
  if (!verdict) return notice(`${subject} ${NOT_JUDGED}`, "warning");
  return notice(`Verdict: ${verdict}. ${subject} ${FINDINGS[verdict]}\n${reason ?? ""}`, TONES[verdict]);
}
