// Dialogs that ask before acting, or that tell something.

import { button, h } from "./dom.js";
import { form } from "./forms.js";
import { problem } from "./widgets.js";

function openDialog(title, contentFor) {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() });
  dialog.append(h("div", { class: "stack" }, h("h2", title), contentFor(dialog)));
  // Inside the page, so that leaving the page dismisses it.
  document.querySelector("main").append(dialog);
  dialog.showModal();
}

/** Escape would look like calling the task off. Browsers without `closedby` honour only the event. */
async function holdOpen(dialog, task) {
  dialog.setAttribute("closedby", "none");
  dialog.oncancel = (event) => event.preventDefault();
  try {
    await task();
  } finally {
    dialog.removeAttribute("closedby");
    dialog.oncancel = null;
  }
}

/**
 * Asks before acting, and stays open if the action fails. `onDone` runs once it has closed.
 * The world may change while it is open, so `action` must send the API whatever the dialog's words assume.
 */
export function confirmFirst({ title, submit, action, onDone }, ...content) {
  openDialog(title, (dialog) => {
    async function act() {
      await holdOpen(dialog, action);
      dialog.close();
      onDone();
    }
    return form({ submit, cancel: () => dialog.close(), action: act }, content);
  });
}

export function tell(title, ...content) {
  const closer = (dialog) => button("Close", () => dialog.close());
  openDialog(title, (dialog) => [content, h("div", { class: "row end" }, closer(dialog))]);
}

/** A button that acts at once, and says so if it could not. */
export function actionButton(label, action) {
  return button(label, () => action().catch((error) => tell(`${label} failed`, problem(error))));
}
