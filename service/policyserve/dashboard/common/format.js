// Values as text.

export const NOTHING = "–";

const orNothing = (format) => (value) => (value === null || value === undefined ? NOTHING : format(value));

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const significant = new Intl.NumberFormat("en", { minimumSignificantDigits: 4, maximumSignificantDigits: 4 });
const roughly = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const share = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 2 });
const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const count = orNothing(whole.format);
export const percent = orNothing(share.format);
export const time = orNothing((text) => moment.format(new Date(text)));

export const number = orNothing((value) => {
  const size = Math.abs(value);
  if (size >= 1e9 || (size > 0 && size < 1e-3)) return value.toExponential(2);
  return (size >= 1000 || size === 0 ? whole : significant).format(value);
});

/** One of an object's means, with its standard error where that is known. */
export function withError(owner, mean, error = `${mean}_standard_error`) {
  return number(owner?.[mean]) + (typeof owner?.[error] === "number" ? ` ± ${roughly.format(owner[error])}` : "");
}

export const signed = orNothing((value) => (value > 0 ? "+" : "") + number(value));

export function duration(seconds) {
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** JSON on one line, with room to read it. */
export const json = (value) => JSON.stringify(value, null, 1).replace(/,\n */g, ", ").replace(/\n */g, "");

export function action(value) {
  if (Array.isArray(value)) return `[${value.map(action).join(", ")}]`;
  return String(Number.isInteger(value) ? value : Number(value.toPrecision(4)));
}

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
