// The views of the TTL audit and of memory. The audit shows each family of keys, with a bar of their lifetimes.

import { ask, inCollection } from "./api.js";
import { $, h, redraw } from "./dom.js";
import * as drawer from "./drawer.js";
import * as format from "./format.js";
import * as state from "./state.js";

const MOST_FAMILIES = 500;
const MOST_LEAKS = 500;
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
// A scan reads every key, so its result is kept until the question changes or a new scan is asked for.
let scanned;

// A tap or a click spells the bar out, since a finger cannot hover.
function bar(family) {
  const counts = { ...family.ttls, leak: family.leaks, kept: family.permanent - family.leaks };
  const parts = BARS.map(([name, label], at) => ({ at, keys: counts[name], label })).filter((part) => part.keys);
  const words = (part) => `${part.label}: ${format.counted(part.keys, "key")}`;
  const picture = h(
    "div",
    { class: "bar", role: "img", "aria-label": parts.map(words).join("; ") },
    parts.map((part) => h("i", { class: `ttl-${part.at}`, title: words(part), style: { "flex-grow": part.keys } })),
  );
  const items = parts.map((part) => h("li", {}, h("i", { class: `ttl-${part.at}` }), words(part)));
  return h("details", {}, h("summary", {}, picture), h("ul", { class: "legend" }, items));
}

// A collection can share its name with a family of other keys under the same prefix.
const fullName = ({ family, owner }) => (owner ? `${family} (${owner})` : family);

// The names come with the audit, so they are the very keys that it counted.
function showLeaks(name) {
  drawer.show("leaks", [h("span", { class: "absent" }, "Leaks in "), name], async () => {
    const family = scanned.audit.families.find((family) => fullName(family) === name);
    if (!family?.leaks) throw new Error("This scan found none.");
    const unlisted = family.leaks - family.examples.length;
    return [
      h(
        "ul",
        { class: "keys" },
        family.examples.toSorted().map((key) => h("li", {}, h("code", {}, key))),
      ),
      unlisted > 0 &&
        h("p", { class: "absent" }, `And ${format.count(unlisted)} more. \`zpage keys --no-ttl\` lists any number.`),
    ];
  });
}

function row(family) {
  const label = `${format.counted(family.leaks, "leak")} · ${format.size(family.leakedBytes)}`;
  const onclick = () => state.update({ leaks: fullName(family) });
  const leaks = h("button", { type: "button", class: "chip", title: "List them", onclick }, label);
  return h(
    "tr",
    {},
    h("th", { scope: "row" }, h("code", {}, family.family), family.owner && h("small", {}, family.owner)),
    h("td", { class: "number", "data-unit": "keys" }, format.count(family.keys)),
    h("td", { class: "number" }, format.size(family.bytes)),
    h("td", { class: "lifetimes" }, bar(family)),
    h("td", { class: "number", "data-unit": "no TTL" }, format.percent(family.permanent, family.keys)),
    h("td", { class: "number" }, family.leaks ? leaks : h("span", { class: "absent" }, "no leaks")),
  );
}

function draw(audit) {
  const leakedBytes = audit.families.reduce((sum, family) => sum + family.leakedBytes, 0);
  redraw(
    $("#audit .tiles"),
    format.tile("Keys", format.count(audit.keys), `in ${format.counted(audit.families.length, "family", "families")}`),
    format.tile("Memory", format.size(audit.bytes), "by MEMORY USAGE"),
    format.tile("Never expire", format.percent(audit.permanent, audit.keys), format.counted(audit.permanent, "key")),
    format.tile("Leaks", format.count(audit.leaks), `holding ${format.size(leakedBytes)}`, audit.leaks > 0),
  );
  const headings = ["Family", "Keys", "Memory", "Time left", "No TTL", "Leaks"].map((name) =>
    h("th", { scope: "col", class: name !== "Family" && name !== "Time left" && "number" }, name),
  );
  const rows = audit.families.slice(0, MOST_FAMILIES).map(row);
  const unshown = audit.families.length - MOST_FAMILIES;
  redraw(
    $("#families"),
    h(
      "ul",
      { class: "legend" },
      BARS.map(([, label], at) => h("li", {}, h("i", { class: `ttl-${at}` }), label)),
    ),
    h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, rows)),
    unshown > 0 && h("p", { class: "absent" }, `And ${format.count(unshown)} more, which \`zpage ttl\` lists.`),
  );
  $("#families").hidden = !audit.keys;
}

// Globs are separated by spaces or commas, except inside [...].
const globs = (text) => text.match(/(?:\\.|\[[^\]]*\]|[^\s,])+/g) ?? [];

function outcome(audit, pattern, ms) {
  if (audit.keys || !pattern) return `Scanned ${audit.server} in ${format.duration(ms)}.`;
  const hint =
    globs(pattern).length > 1
      ? " That box takes one pattern."
      : pattern.includes("*")
        ? ""
        : " End it with * to match the start of a name.";
  return `No key on ${audit.server} is like “${pattern}”.${hint}`;
}

export async function loadAudit() {
  const [pattern, allow] = [state.get("pattern") ?? "", state.get("allow") ?? ""];
  const question = [["pattern", pattern], ...globs(allow).map((glob) => ["allow", glob]), ["examples", MOST_LEAKS]];
  if (scanned?.question !== JSON.stringify(question)) {
    scanned = null;
    [form.elements.pattern.value, form.elements.allow.value] = [pattern, allow];
    $("#scanning").textContent = "Scanning, in short steps. A million keys take some seconds…";
    const { body: audit, ms } = await ask("ttl", question).catch((error) => {
      for (const part of ["#scanning", "#audit .tiles", "#families"]) redraw($(part));
      throw error;
    });
    draw(audit);
    $("#scanning").textContent = outcome(audit, pattern, ms);
    scanned = { audit, question: JSON.stringify(question) };
  }
  if (state.get("leaks") !== null) showLeaks(state.get("leaks"));
}

// Scan asks again even when nothing in the form has changed.
export function onScan(show) {
  form.onsubmit = (event) => {
    event.preventDefault();
    scanned = null;
    const [before, { pattern, allow }] = [state.link({}), form.elements];
    state.update({ pattern: pattern.value.trim() || null, allow: allow.value.trim() || null });
    if (state.link({}) === before) show();
  };
}

// The view of a collection's memory: the records, and each index.

function drawParts(stats) {
  const parts = [
    { name: "The records", kind: "", bytes: stats.recordBytes, isData: true },
    ...stats.indexes.map(({ fields, kind, isReady, bytes }) => ({
      name: fields.join(", "),
      kind: isReady ? kind : `${kind}, being built`,
      bytes,
    })),
    { name: "Shared by the indexes", kind: "", bytes: stats.sharedBytes },
  ];
  const most = Math.max(1, ...parts.map((part) => part.bytes));
  const row = ({ name, kind, bytes, isData }) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, format.text(name), " ", kind && h("span", { class: "pill" }, kind)),
      h("td", { class: "plot" }, h("i", { class: isData && "plain", style: { "--from": 0, "--share": bytes / most } })),
      h("td", { class: "number" }, format.size(bytes)),
      h("td", { class: "number absent" }, bytes === null ? "" : format.percent(bytes, stats.bytes)),
    );
  const headings = ["Part", "", "Memory", "Share"].map((name, at) =>
    h("th", { scope: "col", class: at > 1 && "number" }, name),
  );
  redraw(
    $("#parts"),
    h("table", { class: "ranking" }, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, parts.map(row))),
  );
}

export async function loadMemory() {
  const name = state.get("collection");
  const { body: stats } = await ask(inCollection(name, "stats")).catch((error) => {
    for (const part of ["#memory .tiles", "#parts"]) redraw($(part));
    throw error;
  });
  const isKnown = stats.bytes !== null;
  const tile = (title, bytes) =>
    format.tile(
      title,
      format.size(bytes),
      isKnown ? stats.rows > 0 && `${format.size(bytes / stats.rows)} a record` : "the server withholds it",
    );
  redraw(
    $("#memory .tiles"),
    format.tile("Records", format.count(stats.rows), `in ${name}`),
    tile("Memory", stats.bytes),
    tile("In the records", stats.recordBytes),
    tile("In the indexes", isKnown ? stats.bytes - stats.recordBytes : null),
  );
  drawParts(stats);
}
