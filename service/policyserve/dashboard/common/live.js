// Keeps views current. Polling needs no connection per job, of which a browser allows only six.

import { get } from "./api.js";
import { button, h, show, slot } from "./dom.js";
import { time } from "./format.js";
import { problem } from "./widgets.js";

export const BUSY_PAUSE = 1000;
export const IDLE_PAUSE = 4000;
const PAGE_SIZE = 20;
const CURSOR_SEPARATOR = "*";

/** Runs a task one at a time. Calls during a run cause one more run, so the newest state is always the last drawn. */
export function coalesced(task) {
  let running = null;
  let wanted = false;
  async function drain() {
    try {
      while (wanted) {
        wanted = false;
        await task();
      }
    } finally {
      running = null;
    }
  }
  return () => {
    wanted = true;
    return (running ??= drain());
  };
}

/**
 * Gives a function that runs `draw` now, and again after the pause that `draw` gives, for as long as the view lasts.
 * A failure shows at the top of the page. What was last drawn stays beneath it, greyed and with its time.
 */
export function keepFresh({ page, signal }, draw) {
  const trouble = slot();
  page.prepend(trouble);
  let timer;
  let drawnAt = null;
  const refresh = coalesced(async () => {
    clearTimeout(timer);
    if (signal.aborted) return;
    let pause = BUSY_PAUSE;
    try {
      pause = (await draw()) ?? IDLE_PAUSE;
      drawnAt = new Date();
      show(trouble);
    } catch (error) {
      const age = drawnAt && h("p", { class: "outdated" }, `What is shown below is from ${time(drawnAt)}.`);
      show(trouble, problem(error), age);
      if (error.status === 404) return;
    }
    timer = setTimeout(() => document.hidden || refresh(), pause);
  });
  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  return refresh;
}

/** Walks a list by its cursors. They only lead forwards, so the address keeps all that led to the present page. */
export class Pager {
  #path;
  #address;
  #onTurn;

  constructor(path, address, onTurn) {
    this.#path = path;
    this.#address = address;
    this.#onTurn = onTurn;
  }

  #keep(cursors) {
    this.#address.set({ after: cursors.join(CURSOR_SEPARATOR) });
  }

  rewind() {
    this.#keep([]);
  }

  /** The present page's items, and the buttons that leave it. */
  async load(parameters) {
    const trail = this.#address.get("after")?.split(CURSOR_SEPARATOR) ?? [];
    const { items, next } = await get(this.#path, { ...parameters, cursor: trail.at(-1), limit: PAGE_SIZE });
    if (!items.length && trail.length) {
      this.#keep(trail.slice(0, -1));
      return this.load(parameters);
    }
    const turnTo = (cursors) => () => {
      this.#keep(cursors);
      this.#onTurn();
    };
    const buttons = h(
      "div",
      { class: "row end" },
      h("span", { class: "hint" }, `Page ${trail.length + 1}`),
      button("Previous", turnTo(trail.slice(0, -1)), { disabled: !trail.length }),
      button("Next", turnTo([...trail, next]), { disabled: next === null }),
    );
    return { items, buttons: (trail.length > 0 || next !== null) && buttons };
  }
}
