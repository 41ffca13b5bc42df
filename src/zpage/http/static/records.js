// The view of one collection. Whatever changes, the columns, rows, total and counts end up coming from one answer,
// so they cannot disagree. The rows are also fetched ahead of it, because they take a fraction of the time.

import { ask, inCollection } from "./api.js";
import { drawDownloads, showRecord, showSteps } from "./details.js";
import { $, fill, h, onTyping, redraw } from "./dom.js";
import { buildFilters, clearFilters, drawChips, drawFilters } from "./filters.js";
import * as format from "./format.js";
import { askGroups, drawGrouping, drawGroups } from "./groups.js";
import * as pager from "./pager.js";
import * as state from "./state.js";
import { clearTable, drawTable, focusRow } from "./table.js";

const search = $("#search");

// Counting waits for a pause this long, so that it does not hold up a drag or the next letter.
const PAUSE_MS = 40;

let schema = null;
let answer = null;

const isGrouped = () => state.get("view") === "groups";

const ordered = () => [...state.filter(), ...(state.get("sort") ? [["sort", state.get("sort")]] : [])];

const paged = () => [...ordered(), ["pageIndex", pager.number() - 1], ["pageSize", pager.size()]];

const question = () => (isGrouped() ? [...state.filter(), ["pageSize", 1]] : paged());

function placeholder({ searchable, ranked, fields, paths }) {
  const isWhole = ({ name, markers }) =>
    searchable.includes(name) && !markers.includes("Text") && !markers.includes("Tag");
  const whole = ranked ? [] : [...fields, ...paths].filter(isWhole).map((field) => field.name);
  const parts = [
    searchable.filter((name) => !whole.includes(name)).join(", "),
    whole.length && `a whole ${whole.join(" or ")}`,
  ];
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
  [schema, answer] = [found, null]; // the old counts may be of another type
  state.knowFields([...schema.fields, ...schema.paths]);
  Object.assign(search, {
    disabled: !schema.searchable.length,
    placeholder: placeholder(schema),
    maxLength: schema.ranked ? 1000 : 200,
  });
  buildFilters(schema);
  drawControls();
}

// All that follows from the URL alone, and so need not wait for the server.
export function drawControls() {
  $("#records").classList.remove("counting");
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

function drawTotal({ total, match, schema: { total: all } }) {
  const isNarrowed = state.filter().length > 0 && all >= total;
  const noun = (isNarrowed ? all : total) === 1 ? " record" : " records";
  redraw(
    $("#total"),
    h("b", {}, format.count(total)),
    isNarrowed && ` of ${format.count(all)}`,
    h("span", { class: isNarrowed && "wide-only" }, noun),
    match === "any" && total > 0 && h("span", { class: "wide-only" }, " with any of the words"),
  );
}

function drawFailure() {
  answer = null;
  $("#records").classList.remove("counting");
  for (const part of ["#nothing", "#total", "#timing", "#grouped"]) redraw($(part));
  drawFilters(null);
  if (schema) drawTable(schema, { content: [] }); // the headings are the way out of a bad sort
}

function drawPage(page, asked) {
  drawTotal(page);
  drawTable(schema, page, `${asked}`);
  drawNothing(page);
  pager.drawPager(page.totalPage);
}

// Rows that keep arriving, as in a drag, never fade: reading the style makes the browser start the delay again.
function showRowsAsFresh(isLast) {
  $("#records").classList.add("counting");
  getComputedStyle($("#sheet")).opacity;
  $("#records").classList.toggle("counting", isLast);
}

// Each step gives up if the reader has gone on to another collection, whose load is then waiting.
async function load(name, isOutdated) {
  const fetched = async (route, pairs) => {
    const reply = await ask(inCollection(name, route), pairs);
    if (name !== state.get("collection")) throw new Error("Another collection was chosen.");
    adopt(reply.body.schema ?? reply.body);
    return reply;
  };
  if (!schema) await fetched("schema"); // it tells which parameters of the URL are filters
  const [asked, known] = [question(), schema];
  try {
    if (!isGrouped()) {
      const { body: page, ms } = await fetched("view", [...asked, ["counts", false]]);
      if (schema !== known) return await load(name, isOutdated);
      drawPage(page, asked);
      redraw($("#timing"), format.duration(ms));
      showRowsAsFresh(!isOutdated());
      if (!isOutdated()) await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
      if (isOutdated()) return;
    }
    const { body } = await fetched("view", asked);
    if (schema !== known) return await load(name, isOutdated);
    if (isOutdated()) return;
    answer = body;
    if (isGrouped()) {
      const groups = await askGroups(schema, answer.histograms);
      if (isOutdated()) return;
      drawTotal(answer);
      drawGroups(schema, groups);
      redraw($("#timing"), groups.ms && format.duration(groups.ms));
    } else drawPage(answer, asked);
    drawFilters(answer);
  } catch (error) {
    // The fields may have changed, and the way out is among the new ones.
    if (error.status === 400) await fetched("schema");
    throw error;
  }
}

export const loadRecords = (isOutdated) =>
  load(state.get("collection"), isOutdated).catch((error) => {
    if (!isOutdated()) drawFailure();
    throw error;
  });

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
