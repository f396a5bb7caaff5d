// The HTTP API. Every URL is relative, so the dashboard also works under a proxy's path prefix.

const TOKEN_KEY = "policyserve-token";
export const LARGEST_PAGE = 1000;

/** A failure whose message is meant for the user. */
export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

let onUnauthorized = () => {};

export function whenUnauthorized(listener) {
  onUnauthorized = listener;
}

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN_KEY);
  else sessionStorage.setItem(TOKEN_KEY, token);
}

function authorization(token) {
  // A header holds bytes, and the service compares them with the token's UTF-8.
  return token === null ? {} : { authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` };
}

/** Adds the parameters that have a value. */
export function withQuery(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => (value ?? "") !== ""));
  return query.size ? `${path}?${query}` : path;
}

async function request(method, path, body) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const headers = { ...authorization(token), ...(body && { "content-type": "application/json" }) };
  const reply = await fetch(`v1/${path}`, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Refusal("The service cannot be reached.");
  });
  if (reply.ok) return reply;
  // A late refusal of an earlier token must not discard the one that has been typed since.
  if (reply.status === 401 && token === sessionStorage.getItem(TOKEN_KEY)) onUnauthorized();
  const { detail } = await reply.json().catch(() => ({}));
  throw new Refusal(detail ?? `The service answered ${reply.status} ${reply.statusText}`, reply.status);
}

export async function send(method, path, body) {
  const reply = await request(method, path, body);
  return reply.status === 204 ? null : reply.json();
}

export const get = (path, parameters) => send("GET", withQuery(path, parameters));

/** Every item of a list, or those after the cursor. */
export async function getAll(path, cursor) {
  const { items, next } = await get(path, { cursor, limit: LARGEST_PAGE });
  return next === null ? items : [...items, ...(await getAll(path, next))];
}

/** A plain link cannot carry the token. */
export async function download(path, filename) {
  const href = URL.createObjectURL(await (await request("GET", path)).blob());
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** "full", or "query" for the query token. */
export async function access() {
  try {
    await get("jobs", { limit: 1 });
    return "full";
  } catch (error) {
    if (error.status === 403) return "query";
    throw error;
  }
}

export const modelPath = (name) => `models/${encodeURIComponent(name)}`;
export const versionPath = (name, selector) => `${modelPath(name)}/versions/${encodeURIComponent(selector)}`;
