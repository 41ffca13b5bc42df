// The view of the TTL audit: each family of keys, with a bar of how long its keys have left.

import { ask, showProblem } from "./api.js";
import { $, h, redraw } from "./dom.js";
import * as drawer from "./drawer.js";
import * as format from "./format.js";
import * as state from "./state.js";

const MOST_FAMILIES = 500;
const DEEPEST = 8; // as in keyspace/families.py
const KEYS_AT_A_TIME = 100;
const BARS = [
  ["leak", "never, a leak"],
  ["kept", "never, on purpose"],
  ["<1m", "< 1 min"],
  ["<1h", "< 1 hour"],
  ["<1d", "< 1 day"],
  ["<7d", "< 7 days"],
  ["<30d", "< 30 days"],
  [">=30d", "longer"],
];

const form = $("#audit-form");
let drawn;

const percent = (share) => (share > 0 && share < 0.01 ? "< 1%" : `${Math.floor(share * 100)}%`);

function bar(family) {
  const counts = { ...family.ttls, leak: family.leaks, kept: family.permanent - family.leaks };
  const parts = BARS.map(([name, label], at) => ({ at, keys: counts[name], label })).filter((part) => part.keys);
  const words = (part) => `${part.label}: ${format.counted(part.keys, "key")}`;
  return h(
    "div",
    { class: "bar", role: "img", "aria-label": parts.map(words).join("; ") },
    parts.map((part) => h("i", { class: `ttl-${part.at}`, title: words(part), style: { "flex-grow": part.keys } })),
  );
}

// A glob's * also crosses dividers, so user:* would bring the keys of user:*:cart. Only a very deep family's does.
function isMember(family, key) {
  const depth = (name) => Math.min(name.split(/[:/|]/).length, DEEPEST);
  return depth(key.key) === depth(family.family);
}

function showKeys(family) {
  const pattern = family.family.replace(/[?[\]]/g, "\\$&");
  const list = h("ul", { class: "keys" });
  const more = h("button", { type: "button" }, "More");
  let cursor = "";
  const readOn = async () => {
    more.disabled = true;
    const enough = list.children.length + KEYS_AT_A_TIME;
    while (cursor !== null && list.children.length < enough && $("#drawer").open) {
      const { body } = await ask("keys", [["pattern", pattern], ["noTtl", true], ["cursor", cursor]]);
      const members = body.content.filter((key) => isMember(family, key));
      list.append(...members.map((key) => h("li", {}, h("code", {}, key.key), h("small", {}, key.type))));
      cursor = body.nextCursor;
    }
    Object.assign(more, { disabled: false, hidden: cursor === null });
  };
  more.onclick = () => readOn().catch((error) => more.replaceWith(h("p", { role: "alert" }, error.message)));
  drawer.open([h("span", { class: "absent" }, "No TTL in "), family.family], () => readOn().then(() => [list, more]));
}

function row(family) {
  const label = `${format.counted(family.leaks, "leak")} · ${format.size(family.leakedBytes)}`;
  const onclick = () => showKeys(family);
  const leaks = h("button", { type: "button", class: "chip", title: "List them", onclick }, label);
  return h(
    "tr",
    {},
    h("th", { scope: "row" }, h("code", {}, family.family), family.owner && h("small", {}, family.owner)),
    h("td", { class: "number", "data-unit": "keys" }, format.count(family.keys)),
    h("td", { class: "number" }, format.size(family.bytes)),
    h("td", { class: "lifetimes" }, bar(family)),
    h("td", { class: "number", "data-unit": "no TTL" }, percent(family.permanentShare)),
    h("td", { class: "number" }, family.leaks ? leaks : h("span", { class: "absent" }, "no leaks")),
  );
}

function draw(audit) {
  const leakedBytes = audit.families.reduce((sum, family) => sum + family.leakedBytes, 0);
  const tile = (name, figure, note, isBad) =>
    h("div", { class: isBad && "bad" }, h("dt", {}, name), h("dd", {}, figure, h("small", {}, note)));
  redraw(
    $("#tiles"),
    tile("Keys", format.count(audit.keys), `in ${format.count(audit.families.length)} families`),
    tile("Memory", format.size(audit.bytes), "by MEMORY USAGE"),
    tile("Never expire", percent(audit.permanent / audit.keys || 0), format.counted(audit.permanent, "key")),
    tile("Leaks", format.count(audit.leaks), `holding ${format.size(leakedBytes)}`, audit.leaks > 0),
  );
  const headings = ["Family", "Keys", "Memory", "Time left", "No TTL", "Leaks"].map((name) =>
    h("th", { scope: "col", class: name !== "Family" && name !== "Time left" && "number" }, name),
  );
  const rows = audit.families.slice(0, MOST_FAMILIES).map(row);
  const unshown = audit.families.length - MOST_FAMILIES;
  redraw(
    $("#families"),
    h("ul", { class: "legend" }, BARS.map(([, label], at) => h("li", {}, h("i", { class: `ttl-${at}` }), label))),
    h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, rows)),
    unshown > 0 && h("p", { class: "absent" }, `And ${format.count(unshown)} more, which \`zpage ttl\` lists.`),
  );
  $("#families").hidden = !audit.keys;
}

export async function showAudit() {
  const [pattern, allow] = [state.get("pattern") ?? "", state.get("allow") ?? ""];
  const question = [["pattern", pattern], ...(allow.match(/\S+/g) ?? []).map((glob) => ["allow", glob])];
  if (drawn === JSON.stringify(question)) return;
  [form.elements.pattern.value, form.elements.allow.value] = [pattern, allow];
  $("#scanning").textContent = "Scanning, in short steps. A million keys take some seconds…";
  $("#audit").ariaBusy = true;
  let outcome = "";
  try {
    const { body, ms } = await ask("ttl", question);
    showProblem(null);
    draw(body);
    [drawn, outcome] = [JSON.stringify(question), `Scanned ${body.server} in ${format.duration(ms)}.`];
  } finally {
    $("#audit").ariaBusy = false;
    $("#scanning").textContent = outcome;
  }
}

// Scan asks again even when nothing in the form has changed.
export function onScan(show) {
  form.onsubmit = (event) => {
    event.preventDefault();
    drawn = null;
    const before = state.link({});
    state.update({ pattern: form.elements.pattern.value || null, allow: form.elements.allow.value || null });
    if (state.link({}) === before) show();
  };
}
