// The view of one collection. The columns, rows, total and counts all come from one request, and none of them is kept
// for the next, so they cannot disagree.

import { ask, inCollection } from "./api.js";
import { clearFilters, drawChips } from "./chips.js";
import { showRecord, showSteps } from "./details.js";
import { $, fill, h, onTyping, redraw } from "./dom.js";
import { drawDownloads } from "./download.js";
import { buildFilters, drawFilters } from "./filters.js";
import * as format from "./format.js";
import { askGroups, drawGrouping, drawGroups } from "./groups.js";
import * as pager from "./pager.js";
import * as state from "./state.js";
import { clearTable, drawTable, focusRow } from "./table.js";

const search = $("#search");
let schema = null;
let answer = null;

const isGrouped = () => state.get("view") === "groups";

const ordered = () => [...state.filter(), ...(state.get("sort") ? [["sort", state.get("sort")]] : [])];

const paged = () => [...ordered(), ["pageIndex", pager.number() - 1], ["pageSize", pager.size()]];

const question = () => (isGrouped() ? [...state.filter(), ["pageSize", 1]] : paged());

function placeholder({ searchable, ranked, fields, paths }) {
  const isWhole = ({ name, markers }) => searchable.includes(name) && !markers.includes("Text") && !markers.includes("Tag");
  const whole = ranked ? [] : [...fields, ...paths].filter(isWhole).map((field) => field.name);
  const parts = [searchable.filter((name) => !whole.includes(name)).join(", "), whole.length && `a whole ${whole.join(" or ")}`];
  return searchable.length ? `Search ${parts.filter(Boolean).join(", or ")}` : "No text is indexed here";
}

function forget() {
  schema = answer = null;
  state.knowFields([]);
  clearTable();
  for (const part of ["#filters", "#total", "#timing", "#grouping", "#grouped", "#downloads"]) redraw($(part));
}

// The controls are rebuilt only when the fields change, since somebody may be using one.
function adopt(found) {
  const shape = (it) => JSON.stringify({ ...it, total: null });
  if (schema && shape(found) === shape(schema)) return;
  schema = found;
  state.knowFields([...schema.fields, ...schema.paths]);
  Object.assign(search, { disabled: !schema.searchable.length, placeholder: placeholder(schema), maxLength: schema.ranked ? 1000 : 200 });
  buildFilters(schema);
  drawControls();
}

// All that follows from the URL alone, and so need not wait for the server.
export function drawControls() {
  if (schema && schema.name !== state.get("collection")) forget();
  $("#sheet").hidden = $("#pager").hidden = isGrouped();
  $("#groups").hidden = !isGrouped();
  $("#timing").href = state.link({ steps: 1 });
  fill(search, state.get("q") ?? "");
  drawChips();
  if (!schema) return;
  drawFilters(answer);
  drawDownloads(schema, ordered(), paged());
  if (isGrouped()) drawGrouping(schema);
  if (state.get("record") !== null) showRecord(schema, state.get("record"), answer);
  else if (state.get("steps")) showSteps(schema, paged());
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

function drawTotal({ total, schema: { total: all } }) {
  const isNarrowed = state.filter().length > 0 && all >= total;
  const noun = (isNarrowed ? all : total) === 1 ? " record" : " records";
  redraw($("#total"), h("b", {}, format.count(total)), isNarrowed && ` of ${format.count(all)}`, h("span", {}, noun));
}

function drawFailure() {
  answer = null;
  for (const part of ["#nothing", "#total", "#timing", "#grouped"]) redraw($(part));
  drawFilters(null);
  if (schema) drawTable(schema, { content: [] }); // the headings are the way out of a bad sort
}

export async function loadRecords() {
  const name = state.get("collection");
  const isCurrent = () => name === state.get("collection");
  const learnFields = async () => {
    const { body } = await ask(inCollection(name, "schema"));
    if (isCurrent()) adopt(body);
  };
  try {
    if (!schema) await learnFields(); // they tell which parameters of the URL are filters
    if (!isCurrent()) return;
    const [asked, known, wasGrouped] = [question(), schema, isGrouped()];
    const { body, ms } = await ask(inCollection(name, "view"), asked);
    if (!isCurrent()) return;
    adopt(body.schema);
    if (schema !== known) return await loadRecords();
    const groups = wasGrouped && (await askGroups(schema, body.histograms));
    if (!isCurrent()) return;
    answer = body;
    drawTotal(answer);
    redraw($("#timing"), format.duration(groups.ms ?? ms));
    drawFilters(answer);
    if (groups) return drawGroups(groups);
    drawTable(schema, answer, `${asked}`);
    drawNothing(answer);
    pager.drawPager(answer.totalPage);
  } catch (error) {
    if (!isCurrent()) return;
    drawFailure();
    // The fields may have changed, and the way out is among the new ones.
    if (schema && error.status === 400) await learnFields().then(drawFailure, () => {});
    throw error;
  }
}

onTyping(search, 40, (typed, gesture) => state.refine({ q: typed || null }, gesture));
$("#toggle-filters").onclick = ({ currentTarget: button }) => {
  button.ariaExpanded = $("#records").classList.toggle("filtering");
};

const KEYS = {
  "/": () => search.select(),
  r: () => $("#refresh").click(),
  ArrowLeft: () => pager.turn(-1),
  ArrowRight: () => pager.turn(1),
  ArrowDown: () => focusRow(1),
  ArrowUp: () => focusRow(-1) || search.focus(),
};

addEventListener("keydown", (event) => {
  const isModified = event.ctrlKey || event.metaKey || event.altKey || event.isComposing;
  const isInField = event.target.matches("input:not([type=checkbox]), select, [role=slider]");
  const leavesSearch = event.target === search && event.key === "ArrowDown";
  const isCovered = $("#records").hidden || $("dialog[open]") || (isGrouped() && event.key.startsWith("Arrow"));
  if (!KEYS[event.key] || isModified || isCovered || (isInField && !leavesSearch)) return;
  event.preventDefault();
  KEYS[event.key]();
});
