// Values as text.

export const NOTHING = "–";

const orNothing = (format) => (value) => (value === null || value === undefined ? NOTHING : format(value));

const USUAL_DIGITS = 4;
const FLOAT32_DIGITS = 7;
const FLOAT64_DIGITS = 17;

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const roughly = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const share = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 1 });
const exactShare = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 15 });
const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const count = orNothing(whole.format);
export const counted = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const percent = orNothing(share.format);
/** For a share that the user chose, which must read as it was typed. */
export const exactPercent = exactShare.format;
export const time = orNothing((text) => moment.format(new Date(text)));
export const versionName = orNothing((version) => `v${version}`);

const magnitude = (value) => Math.floor(Math.log10(Math.abs(value)));

function numberWith(value, digits) {
  const size = Math.abs(value);
  if (size === 0) return "0";
  if (size >= 1e9 || size < 1e-3) return value.toExponential(digits - 2);
  const decimals = Math.max(digits - 1 - magnitude(value), 0);
  return value.toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

export const number = orNothing((value) => numberWith(value, USUAL_DIGITS));

/** `format` with the fewest digits at which values that differ also read differently. */
function tellingApart(values, format, mostDigits) {
  const different = (write) => new Set(values.map(write)).size;
  const wanted = different((value) => format(value, mostDigits));
  let digits = USUAL_DIGITS;
  while (different((value) => format(value, digits)) < wanted) digits += 1;
  return (value) => format(value, digits);
}

/** A format for numbers that are shown together. */
export const numberAmong = (values) => tellingApart(values, numberWith, FLOAT32_DIGITS);

/** One of an object's means, with its standard error where that is known, and down to that error's first digit. */
export function withError(owner, mean, error = `${mean}_standard_error`) {
  const [value, spread] = [owner?.[mean], owner?.[error]];
  if (typeof value !== "number" || typeof spread !== "number") return number(value);
  const needed = spread > 0 ? Math.min(magnitude(value) - magnitude(spread) + 1, FLOAT32_DIGITS) : 0;
  return `${numberWith(value, Math.max(needed, USUAL_DIGITS))} ± ${roughly.format(spread)}`;
}

export const signed = orNothing((value) => (value > 0 ? "+" : "") + number(value));

export const range = (ends) => ends.map(signed).join(" to ");

export function duration(seconds) {
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** JSON on one line, with room to read it. */
export const json = (value) => JSON.stringify(value, null, 1).replace(/,\n */g, ", ").replace(/\n */g, "");

/** A large action keeps two decimals, so that it is not taken for a whole number. */
function actionWith(value, digits) {
  if (Array.isArray(value)) return `[${value.map((part) => actionWith(part, digits)).join(", ")}]`;
  if (Number.isInteger(value)) return String(value);
  return String(Number(value.toPrecision(Math.max(digits, magnitude(value) + 3))));
}

export const action = (value) => actionWith(value, USUAL_DIGITS);

/** A format for actions that are shown together. */
export const actionAmong = (values) => tellingApart(values, actionWith, FLOAT64_DIGITS);

export const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

export const algorithm = orNothing((id) => ({ qrdqn: "QR-DQN", ddpg: "DDPG" })[id] ?? id);

export function space(description) {
  const { type, n, shape, nvec, spaces } = description;
  if (type === "box") return `Box(${shape.join(" × ")})`;
  if (type === "discrete") return `Discrete(${n})`;
  if (type === "multi_discrete") return `MultiDiscrete(${json(nvec)})`;
  if (type === "multi_binary") return `MultiBinary(${json(n)})`;
  if (type === "tuple") return `Tuple(${spaces.map(space).join(", ")})`;
  return `Dict(${Object.keys(spaces).join(", ")})`;
}
