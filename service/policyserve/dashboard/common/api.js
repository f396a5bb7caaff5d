// The HTTP API. Every URL is relative, so the dashboard also works under a proxy's path prefix.

const TOKEN_KEY = "policyserve-token";
const SLOW_SECONDS = 4;
const TIMEOUT_SECONDS = 20;
export const LARGEST_PAGE = 1000;

/** A failure whose message is meant for the user. */
export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

const overdue = new Set();
const unconfirmedKeys = new Map();
let onUnauthorized = () => {};
let onWaiting = () => {};

export function whenUnauthorized(listener) {
  onUnauthorized = listener;
}

/** The listener is told whether any request has been waiting for unusually long. */
export function whenWaiting(listener) {
  onWaiting = listener;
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
  const search = new URLSearchParams(Object.entries(parameters).filter(([, value]) => (value ?? "") !== ""));
  return search.size ? `${path}?${search}` : path;
}

/** Gives what `task` gives, unless that takes too long. Its signal then aborts. */
async function inTime(task) {
  const deadline = new AbortController();
  const timers = [
    setTimeout(() => onWaiting(overdue.add(deadline).size > 0), SLOW_SECONDS * 1000),
    setTimeout(() => deadline.abort(), TIMEOUT_SECONDS * 1000),
  ];
  try {
    return await task(deadline.signal);
  } finally {
    timers.forEach((timer) => clearTimeout(timer));
    if (overdue.delete(deadline)) onWaiting(overdue.size > 0);
  }
}

async function refusalIn(reply) {
  const { detail } = await reply.json().catch(() => ({}));
  return new Refusal(detail ?? `The service answered ${reply.status} ${reply.statusText}`, reply.status);
}

const readJson = (reply) => (reply.status === 204 ? null : reply.json());

function request(method, path, { body, headers: extra, read = readJson, changes = method !== "GET" } = {}) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const headers = { ...authorization(token), ...(body && { "content-type": "application/json" }), ...extra };
  return inTime(async (signal) => {
    let reply;
    try {
      reply = await fetch(`v1/${path}`, { method, headers, body: JSON.stringify(body), signal });
      if (reply.ok) return await read(reply);
    } catch {
      const cause = signal.aborted ? `did not answer within ${TIMEOUT_SECONDS} seconds` : "cannot be reached";
      throw new Refusal(`The service ${cause}.${changes ? " It may have carried out the request all the same." : ""}`);
    }
    // A late refusal of an earlier token must not discard the one that has been typed since.
    if (reply.status === 401 && token === sessionStorage.getItem(TOKEN_KEY)) onUnauthorized();
    throw await refusalIn(reply);
  });
}

export const send = (method, path, body) => request(method, path, { body });

/** A POST that changes nothing. */
export const query = (path, body) => request("POST", path, { body, changes: false });

/** `crypto.randomUUID` is missing over plain HTTP. */
const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** A POST that makes something. Until it is seen to succeed, the same request again cannot make a second one. */
export async function create(path, body) {
  const attempt = JSON.stringify([path, body]);
  if (!unconfirmedKeys.has(attempt)) unconfirmedKeys.set(attempt, randomKey());
  const made = await request("POST", path, { body, headers: { "idempotency-key": unconfirmedKeys.get(attempt) } });
  unconfirmedKeys.delete(attempt);
  return made;
}

export const get = (path, parameters) => send("GET", withQuery(path, parameters));

/** Every item of a list, or those after the cursor. */
export async function getAll(path, cursor) {
  const { items, next } = await get(path, { cursor, limit: LARGEST_PAGE });
  return next === null ? items : [...items, ...(await getAll(path, next))];
}

/** A plain link cannot carry the token. */
export async function download(path, filename) {
  // A large file on a slow line may outlast the time-out, so that covers only the start of the reply.
  const reply = await request("GET", path, { read: (started) => started });
  const href = URL.createObjectURL(await reply.blob());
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

/** For `catch`, where something may have been deleted meanwhile. */
export const nullIfMissing = (error) => (error.status === 404 ? null : Promise.reject(error));

export const modelPath = (name) => `models/${encodeURIComponent(name)}`;
export const aliasPath = (name, alias) => `${modelPath(name)}/aliases/${encodeURIComponent(alias)}`;
export const canaryPath = (name, alias) => `${aliasPath(name, alias)}/canary`;
export const versionPath = (name, selector) => `${modelPath(name)}/versions/${encodeURIComponent(selector)}`;
