// A view's choices live in the address, so that Reload, Back and a shared link all bring them back.

import { withQuery } from "./api.js";
import { select } from "./widgets.js";

const RETRY_PAUSE = 1000;

export class Address {
  #choices;
  #written = location.hash;
  #signal;
  #retry;

  /** Reads the present address, and may change it until `signal` ends the view. */
  constructor(signal) {
    const [, path, search] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
    this.path = path;
    this.#choices = Object.fromEntries(new URLSearchParams(search));
    this.#signal = signal;
  }

  get(name) {
    return this.#choices[name] || null;
  }

  /** A choice that is null or empty is left out. The view is not reloaded. */
  set(choices) {
    for (const [name, value] of Object.entries(choices)) this.#choices[name] = String(value ?? "");
    this.#write();
  }

  /** A list to choose from, whose first option is the default. Options are pairs of a text and its label. */
  select(name, options, onChange, attributes) {
    const onchange = ({ target }) => {
      this.set({ [name]: target.value });
      onChange();
    };
    return select(options, { ...attributes, onchange }, this.get(name));
  }

  #write() {
    clearTimeout(this.#retry);
    if (this.#signal.aborted || location.hash !== this.#written) return;
    const wanted = new URL(withQuery(`#/${this.path}`, this.#choices), location.href).hash;
    try {
      history.replaceState(null, "", wanted);
    } catch {
      // Browsers ration these calls, and a dragged slider can use the ration up. Some throw, and others do nothing.
    }
    this.#written = location.hash;
    if (this.#written !== wanted) this.#retry = setTimeout(() => this.#write(), RETRY_PAUSE);
  }
}
