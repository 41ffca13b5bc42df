// Chooses the view that the URL asks for.

import { ask, oneAtATime, showProblem } from "./api.js";
import { onScan, showAudit } from "./audit.js";
import { $, h, redraw } from "./dom.js";
import { showRecords } from "./records.js";
import * as state from "./state.js";

let served;

const collection = () => state.get("collection") ?? served.collections[0];

// Each view waits only for itself, so a long audit does not hold up the records.
const views = {
  records: oneAtATime(async () => $("#records").hidden || showRecords(collection())),
  audit: oneAtATime(showAudit),
  welcome: () => {},
};

const show = oneAtATime(async () => {
  if (!served) {
    served = (await ask("collections")).body;
    redraw($("#collection"), served.collections.map((name) => h("option", {}, name)));
    // A plain link cannot carry the token.
    $("#json").hidden = $("#openapi").hidden = sessionStorage.getItem("token") !== null;
    $("#to-audit").hidden = !served.keyspace;
  }
  const view = state.get("view") === "ttl" ? "audit" : collection() ? "records" : "welcome";
  if ($(`#${view}`).hidden) showProblem(null);
  for (const name of Object.keys(views)) $(`#${name}`).hidden = name !== view;
  document.title = { records: `${collection()} · zpage`, audit: "TTL audit · zpage", welcome: "zpage" }[view];
  Object.assign($("#collection"), { value: collection(), hidden: !served.collections.length });
  Object.assign($("#to-records"), { href: state.link({ view: null }), ariaCurrent: view !== "audit" && "page" });
  Object.assign($("#to-audit"), { href: state.link({ view: "ttl" }), ariaCurrent: view === "audit" && "page" });
  views[view]();
});

// A link within the page changes the state without a reload.
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='?']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  state.go(new URLSearchParams(link.search));
});

$("#collection").onchange = (event) => state.go(new URLSearchParams({ collection: event.target.value }));
$("#problem button").onclick = () => location.reload();
onScan(show);
state.watch(show);
show();
