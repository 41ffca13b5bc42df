// The rows of a page, under headings that sort.

import { $, h, redraw } from "./dom.js";
import * as format from "./format.js";
import * as state from "./state.js";

const LONGEST_CELL = 240;
const FEW_COLUMNS = 8;

let drawn = {};

const kindOf = (field) => (format.isNumber(field) ? "number" : field.kind === "str" && !format.isTag(field) && "prose");

// A nested field is shown by its indexed paths. Where not all can be seen at once, the indexed fields come first.
function columnsOf({ fields, paths }) {
  const all = fields.flatMap((field) => {
    const inside = paths.filter((path) => path.parent === field.name);
    return inside.length ? inside : [field];
  });
  const isIndexed = (field) => field.markers.length > 0;
  return all.length > FEW_COLUMNS ? all.toSorted((a, b) => isIndexed(b) - isIndexed(a)) : all;
}

// A place sorts by its distance from the centre of its filter.
function sortKey(field) {
  const centre = field.kind === "point" && state.get(`${field.name}__near`)?.replace(/,[^,]*$/, "");
  return centre ? `${field.name}@${centre}` : field.sortable && field.kind !== "point" && field.name;
}

function heading(field, sort, isRanked) {
  const up = sortKey(field);
  const down = `-${up}`;
  const place = up ? sort.findIndex((spec) => spec === up || spec === down) : -1;
  const direction = place >= 0 && (sort[place] === up ? "ascending" : "descending");
  const onclick = (event) => {
    // A third click is the way back to the best matches.
    if (isRanked && direction === "descending" && !event.shiftKey) return state.refine({ sort: null });
    const spec = direction === "ascending" ? down : up;
    // No two ids are equal, so nothing can be sorted after them.
    const added = place < 0 ? [...sort.filter((other) => !/^-?id$/.test(other)), spec] : sort.with(place, spec);
    state.refine({ sort: state.toRow(event.shiftKey ? added : [spec]) });
  };
  const title = `Sort by ${field.kind === "point" ? "distance" : "this"}. Hold Shift to add it to the sort.`;
  const name = format.text(field.name);
  const rank = h("i", { "aria-hidden": "true" }, direction && sort.length > 1 && `${place + 1}`);
  return h(
    "th",
    { scope: "col", class: kindOf(field), "aria-sort": direction },
    up ? h("button", { type: "button", "data-key": field.name, title, onclick }, name, rank) : name,
  );
}

function row(columns, record, at, highlights) {
  const id = `${record.id}`;
  const cell = (field) => {
    const shown = format.value(field, record[field.name] ?? null, { highlights, longest: LONGEST_CELL });
    if (field.name !== "id") return h("td", { class: kindOf(field), "data-name": field.name }, h("div", {}, shown));
    // One stop for Tab; the arrow keys reach the other rows.
    const link = h("a", { href: state.link({ record: id }), "data-key": at, tabindex: at ? -1 : 0 }, shown);
    return h("th", { scope: "row", class: kindOf(field) }, link);
  };
  const onclick = (event) => {
    if (!event.target.closest("a") && getSelection().isCollapsed) state.update({ record: id });
  };
  return h("tr", { onclick }, columns.map(cell));
}

// Asking the same `question` again keeps the reader's place, and the same rows keep their selection and focus.
export function drawTable(schema, { content, highlights }, question) {
  const [before, rows] = [drawn, JSON.stringify([content, highlights])];
  drawn = { schema, question, rows };
  if (question && question === before.question && schema === before.schema && rows === before.rows) return;
  const columns = columnsOf(schema);
  const isRanked = schema.ranked && Boolean(state.get("q")?.trim());
  const usual = isRanked ? [] : schema.sort.length ? schema.sort : ["id"];
  const sort = state.get("sort") ? state.fromRow(state.get("sort")) : usual;
  redraw(
    $("#sheet thead"),
    h(
      "tr",
      {},
      columns.map((field) => heading(field, sort, isRanked)),
    ),
  );
  redraw(
    $("#sheet tbody"),
    content.map((record, at) => row(columns, record, at, highlights?.[at])),
  );
  $("#sheet").classList.toggle("cards", columns.length <= FEW_COLUMNS);
  $("#sheet").classList.toggle("snippets", isRanked);
  if (question !== before.question) $("#sheet").scrollTop = 0;
}

export function clearTable() {
  drawn = {};
  for (const part of ["#sheet thead", "#sheet tbody", "#nothing"]) redraw($(part));
}

// Moves the focus down or up the rows, and says whether there was one to go to.
export function focusRow(step) {
  const links = [...document.querySelectorAll("#sheet tbody a")];
  const next = links[links.indexOf(document.activeElement) + step];
  next?.focus();
  return Boolean(next);
}
