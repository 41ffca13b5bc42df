// Chooses the view that the URL asks for.

import { ask, loader, showProblem, token } from "./api.js";
import { loadAudit, loadMemory, onScan } from "./audit.js";
import { $, h, redraw } from "./dom.js";
import * as drawer from "./drawer.js";
import { drawControls, loadRecords } from "./records.js";
import * as state from "./state.js";

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

// A database with no collections shows which one it is, and commands that fill it.
function drawWelcome({ server, url, hasKeys }) {
  const commands = (...lines) =>
    h("pre", {}, lines.map((line) => `zpage ${line} --url ${quoted(url ?? "URL")}`).join("\n"));
  redraw(
    $("#welcome"),
    h("h1", {}, "No collections yet"),
    server && h("p", {}, "This page shows ", h("b", {}, server), hasKeys ? ", which has keys." : ", which is empty."),
    hasKeys && [
      h(
        "p",
        {},
        "The ",
        h("a", { href: "?view=ttl" }, "TTL audit"),
        " groups them by name. To page through hashes such as user:1, index them where they are:",
      ),
      commands("index user"),
    ],
    h("p", {}, `${hasKeys ? "Or load" : "Load"} a file of your own, or some real data to play with:`),
    commands("import people.csv --into people", "demo --no-serve"),
    url?.includes("PASSWORD") && h("p", {}, "Put the password in place of PASSWORD."),
  );
}

const TITLES = { groups: "Groups of ", memory: "Memory of " };

let served;

// Each view waits only for itself, so a long audit does not hold up the records.
const loaders = Object.entries({ records: loadRecords, memory: loadMemory, audit: loadAudit }).map(([name, load]) =>
  loader($(`#${name}`), async (isOutdated) => $(`#${name}`).hidden || load(isOutdated)),
);

function drawHeader(collection, asked) {
  const names = [...new Set([...served.collections, collection ?? []].flat())];
  if (`${names}` !== `${[...$("#collection").options].map((option) => option.value)}`) {
    redraw(
      $("#collection"),
      names.map((name) => h("option", {}, name)),
    );
  }
  Object.assign($("#collection"), { value: collection, hidden: !names.length });
  $("#server").textContent = served.server ?? "";
  $("#openapi").hidden = token() !== null; // a plain link cannot carry the token
  for (const link of document.querySelectorAll("[data-view]")) {
    const { view } = link.dataset;
    link.href = state.link({ view: view || null });
    link.hidden = view === "ttl" ? !served.keyspace : view !== "" && !collection;
    link.ariaCurrent = view === asked ? "page" : null;
  }
  document.title = `${asked === "ttl" ? "TTL audit · " : collection ? `${TITLES[asked] ?? ""}${collection} · ` : ""}zpage`;
}

function show() {
  if (!served) return;
  // A link must go on meaning this collection when another comes to sort before it.
  if (!state.get("collection") && served.collections.length) state.settle("collection", served.collections[0]);
  const collection = state.get("collection") || null;
  const asked = ["groups", "memory", "ttl"].find((view) => view === state.get("view")) ?? "";
  const shown = $(asked === "ttl" ? "#audit" : !collection ? "#welcome" : asked === "memory" ? "#memory" : "#records");
  if (shown.hidden) showProblem(null);
  for (const view of document.querySelectorAll("main")) view.hidden = view !== shown;
  drawHeader(collection, asked);
  drawer.closeUnlessWanted();
  if (shown.id === "welcome") drawWelcome(served);
  if (shown.id === "records") drawControls();
  for (const load of loaders) load();
}

const refresh = loader($(".top"), async () => {
  served = (await ask("collections")).body;
  drawer.reload();
  show();
});

// A link within the page changes the state without a reload.
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='?']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  state.go(new URLSearchParams(link.search));
});

$("#collection").onchange = (event) => {
  const view = ["groups", "memory"].includes(state.get("view")) && { view: state.get("view") };
  state.go(new URLSearchParams({ collection: event.target.value, ...view }));
};
$("#refresh").onclick = $("#problem button").onclick = $("#memory button").onclick = refresh;
// Whoever comes back from a terminal or another tab has often changed the data there.
addEventListener("focus", refresh);
onScan(show);
state.watch(show);
refresh();
