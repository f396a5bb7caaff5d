// Sending what was typed, and leading the user to the field that is wrong.

import { Refusal } from "./api.js";
import { button, h, show, slot } from "./dom.js";
import { problem } from "./widgets.js";

/** What was typed, as its type of control implies, or undefined where nothing was. */
export function valueOf(control) {
  const text = control.value.trim();
  if (text === "") return undefined;
  if (control.type === "number") return Number(text);
  if (control.type !== "textarea") return text;
  try {
    return JSON.parse(text);
  } catch (error) {
    throw Object.assign(new Refusal(`${control.labels[0].textContent}: expected JSON. ${error.message}`), { control });
  }
}

/** A browser cannot point at a field in a closed section, and then says nothing at all. */
function uncover(control) {
  for (let node = control; node; node = node.parentElement) {
    if (node instanceof HTMLDetailsElement) node.open = true;
  }
}

/** The API's refusals begin with the place in the request, such as `hyperparameters.gamma`. */
function controlAtFault(element, error) {
  const [place] = error.message.split(/[\s:[]/);
  const holdsPlace = ({ name }) => name && `${place}.`.startsWith(`${name}.`);
  return error.control ?? [...element.elements].find(holdsPlace);
}

/**
 * A form that shows why its action failed. A control's name is its place in the request.
 * A request cannot be called back, so until it is answered the form can be neither cancelled nor sent again.
 */
export function form({ submit, action, cancel }, ...content) {
  const outcome = slot();
  const buttons = [cancel && button("Cancel", cancel), h("button", { class: "primary" }, submit)].filter(Boolean);
  const element = h("form", { class: "stack", onsubmit }, content, outcome, h("div", { class: "row end" }, buttons));
  element.addEventListener("invalid", ({ target }) => uncover(target), { capture: true });

  function setBusy(busy) {
    for (const each of buttons) each.disabled = busy;
  }

  async function onsubmit(event) {
    event.preventDefault();
    setBusy(true);
    show(outcome);
    try {
      await action();
    } catch (error) {
      show(outcome, problem(error));
      const control = controlAtFault(element, error);
      uncover(control);
      control?.focus();
    }
    setBusy(false);
  }
  return element;
}
