// The view of one collection. It fetches the page that the state describes, and hands it to the parts.

import { address, ask, inCollection, showProblem } from "./api.js";
import { clearFilters, drawChips } from "./chips.js";
import { showRecord, showSteps } from "./details.js";
import { $, fill, h, onTyping, redraw } from "./dom.js";
import { buildFilters, drawFilters, recountFilters } from "./filters.js";
import * as format from "./format.js";
import * as pager from "./pager.js";
import * as state from "./state.js";
import { drawTable, focusRow } from "./table.js";

const search = $("#search");
let schema;
let drawn;

const parameters = () => [
  ...state.filter(),
  ...(state.get("sort") ? [["sort", state.get("sort")]] : []),
  ["pageIndex", pager.number() - 1],
  ["pageSize", pager.size()],
];

async function openCollection(name) {
  schema = drawn = null;
  for (const part of ["#filters", "#sheet thead", "#sheet tbody", "#total", "#timing"]) redraw($(part));
  schema = (await ask(inCollection(name, "schema"))).body;
  state.knowFields([...schema.fields, ...schema.paths].map((field) => field.name));
  search.disabled = !schema.searchable.length;
  search.placeholder = search.disabled ? "No text is indexed here" : `Search ${schema.searchable.join(", ")}`;
  buildFilters(schema);
}

function drawNothing(page) {
  const way = (onclick, label) => h("button", { type: "button", onclick }, label);
  const [title, button] = page.total
    ? ["This is past the last page", way(() => pager.goTo(page.totalPage), "Go to the last page")]
    : state.filter().length
      ? ["Nothing matches", way(clearFilters, "Clear the search and filters")]
      : ["No records yet"];
  $("#nothing").hidden = page.content.length > 0;
  redraw($("#nothing"), h("h2", {}, title), button);
}

export async function showRecords(name) {
  if (schema?.name !== name) await openCollection(name);
  fill(search, state.get("q") ?? "");
  drawChips();
  drawFilters();
  showRecord(schema);
  const request = [inCollection(name, "page"), parameters()];
  if (drawn === address(...request)) return;

  drawn = null;
  const { body: page, ms } = await ask(...request).catch((error) => {
    for (const part of ["#nothing", "#total", "#timing"]) redraw($(part));
    drawTable(schema, []); // the headings are the way out of a bad sort
    throw error;
  });
  showProblem(null);
  $("#json").href = drawn = address(...request);
  const isNarrowed = state.filter().length && schema.total >= page.total;
  const rest = isNarrowed ? ` of ${format.counted(schema.total, "record")}` : page.total === 1 ? " record" : " records";
  redraw($("#total"), h("b", {}, format.count(page.total)), rest);
  redraw($("#timing"), format.duration(ms));
  drawTable(schema, page.content);
  drawNothing(page);
  pager.drawPager(page.totalPage);
  recountFilters();
}

onTyping(search, 40, (typed) => state.refine({ q: typed || null }, "searching"));
$("#timing").onclick = () => showSteps(schema, parameters());
$("#toggle-filters").onclick = ({ currentTarget: button }) => {
  button.ariaExpanded = $("#records").classList.toggle("filtering");
};

const KEYS = {
  "/": () => search.select(),
  ArrowLeft: () => pager.turn(-1),
  ArrowRight: () => pager.turn(1),
  ArrowDown: () => focusRow(1),
  ArrowUp: () => focusRow(-1) || search.focus(),
};

addEventListener("keydown", (event) => {
  const isModified = event.ctrlKey || event.metaKey || event.altKey || event.isComposing;
  const isInField = event.target.matches("input:not([type=checkbox]), select");
  const leavesSearch = event.target === search && event.key === "ArrowDown";
  const isCovered = $("#records").hidden || $("dialog[open]");
  if (!KEYS[event.key] || isModified || isCovered || (isInField && !leavesSearch)) return;
  event.preventDefault();
  KEYS[event.key]();
});
