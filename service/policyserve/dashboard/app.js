// Chooses the view from the URL's fragment, and asks for a token when the service wants one.

import { Address } from "./common/address.js";
import { access, hasToken, setToken, whenUnauthorized, whenWaiting } from "./common/api.js";
import { button, h, show } from "./common/dom.js";
import { form } from "./common/forms.js";
import { badge, card, field, notice, problem } from "./common/widgets.js";
import { distributionsView } from "./distributions/view.js";
import { jobView } from "./jobs/detail.js";
import { newJobView } from "./jobs/form.js";
import { jobsView } from "./jobs/list.js";
import { modelView } from "./models/detail.js";
import { modelsView } from "./models/list.js";

const ROUTES = [
  [/^jobs$/, jobsView],
  [/^jobs\/new$/, newJobView],
  [/^jobs\/(\d+)$/, jobView],
  [/^models$/, modelsView],
  [/^models\/(\w[\w.-]*)$/, modelView],
  [/^distributions$/, distributionsView],
];

let visit = new AbortController();
let rights = null;

/** Ends the present view's polling and charts. An answer that comes late lands in a detached page. */
function turnPage() {
  visit.abort();
  visit = new AbortController();
  const page = h("div", { class: "stack" });
  document.querySelector("main").replaceChildren(page);
  return { page, signal: visit.signal };
}

function changeToken(token) {
  setToken(token);
  rights = null;
  return navigate();
}

function showSession() {
  const forget = hasToken() && button("Forget token", () => changeToken(null));
  const limited = rights === "query" && badge("query token", "warning");
  show(document.getElementById("session"), h("div", { class: "row" }, limited, forget));
}

function showWaiting(waiting) {
  const words = "Waiting for the service. What is shown may be out of date.";
  show(document.getElementById("waiting"), waiting && notice(words, "warning"));
}

function askForToken() {
  const refused = hasToken();
  setToken(null);
  rights = null;
  showSession();
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const prompt = form(
    { submit: "Continue", action: () => changeToken(token.value.trim()) },
    field("Token", token, "It is kept in this tab only, until the tab closes."),
    refused && notice("The service refused that token.", "bad"),
  );
  const which = "POLICYSERVE_TOKEN may do everything. POLICYSERVE_QUERY_TOKEN may look at models and query them.";
  turnPage().page.append(h("div", { class: "narrow" }, card("This service needs a token", [], h("p", which), prompt)));
  token.focus();
}

function markSection(section) {
  for (const link of document.querySelectorAll(".masthead nav a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · policyserve`;
  }
}

async function navigate() {
  const { page, signal } = turnPage();
  try {
    rights ??= await access();
    if (signal.aborted) return;
    showSession();
    const manages = rights === "full";
    const address = new Address(signal);
    const path = address.path || (manages ? "jobs" : "models");
    const section = path.split("/")[0];
    const [pattern, view] = ROUTES.find(([candidate]) => candidate.test(path)) ?? [];
    markSection(section);
    if (!view) {
      page.append(notice("The dashboard has no such page.", "warning"));
    } else if (section === "jobs" && !manages) {
      page.append(notice("The query token may not see or start jobs. That needs POLICYSERVE_TOKEN.", "warning"));
    } else {
      await view({ page, signal, manages, address, id: pattern.exec(path)[1] });
    }
  } catch (error) {
    page.append(problem(error), h("div", button("Try again", navigate)));
  }
}

whenUnauthorized(askForToken);
whenWaiting(showWaiting);
addEventListener("hashchange", () => {
  scrollTo(0, 0);
  navigate();
});
navigate();
