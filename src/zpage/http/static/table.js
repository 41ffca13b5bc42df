// The rows of a page, under headings that sort.

import { $, h, redraw } from "./dom.js";
import * as format from "./format.js";
import * as state from "./state.js";

const LONGEST_CELL = 240;
const FEW_COLUMNS = 8;

const kindOf = (field) => (format.isNumber(field) ? "number" : field.kind === "str" && !format.isTag(field) && "prose");

// Where not all can be seen at once, the fields that somebody chose to index come first.
function columns({ fields }) {
  const isIndexed = (field) => field.markers.length > 0;
  return fields.length > FEW_COLUMNS ? fields.toSorted((a, b) => isIndexed(b) - isIndexed(a)) : fields;
}

function heading(field, sort, isRanked) {
  const [up, down] = [field.name, `-${field.name}`];
  const place = sort.findIndex((spec) => spec === up || spec === down);
  const direction = place >= 0 && (sort[place] === up ? "ascending" : "descending");
  const onclick = (event) => {
    // A third click is the way back to the best matches.
    if (isRanked && direction === "descending" && !event.shiftKey) return state.refine({ sort: null });
    const spec = direction === "ascending" ? down : up;
    const added = place < 0 ? [...sort, spec] : sort.with(place, spec);
    state.refine({ sort: state.toRow(event.shiftKey ? added : [spec]) });
  };
  const title = "Sort by this. Hold Shift to add it to the sort.";
  const name = format.text(field.name);
  const rank = h("i", { "aria-hidden": "true" }, direction && sort.length > 1 && `${place + 1}`);
  return h(
    "th",
    { scope: "col", class: kindOf(field), "aria-sort": direction },
    field.sortable ? h("button", { type: "button", "data-key": field.name, title, onclick }, name, rank) : name,
  );
}

function row(schema, record, at, words) {
  const id = `${record.id}`;
  const cell = (field) => {
    const sought = schema.searchable.includes(field.name) ? words : [];
    const shown = format.value(field, record[field.name] ?? null, { words: sought, longest: LONGEST_CELL });
    if (field.name !== "id") return h("td", { class: kindOf(field), "data-name": field.name }, h("div", {}, shown));
    // One stop for Tab; the arrow keys reach the other rows.
    const link = h("a", { href: state.link({ record: id }), "data-key": at, tabindex: at ? -1 : 0 }, shown);
    return h("th", { scope: "row", class: kindOf(field) }, link);
  };
  const onclick = (event) => {
    if (!event.target.closest("a") && getSelection().isCollapsed) state.update({ record: id });
  };
  return h("tr", { onclick }, columns(schema).map(cell));
}

export function drawTable(schema, records) {
  const words = state.get("q")?.match(/\S+/g) ?? [];
  const isRanked = schema.ranked && words.length > 0;
  const usual = isRanked ? [] : schema.sort.length ? schema.sort : ["id"];
  const sort = state.get("sort") ? state.fromRow(state.get("sort")) : usual;
  redraw($("#sheet thead"), h("tr", {}, columns(schema).map((field) => heading(field, sort, isRanked))));
  redraw($("#sheet tbody"), records.map((record, at) => row(schema, record, at, words)));
  $("#sheet").classList.toggle("cards", schema.fields.length <= FEW_COLUMNS);
  $("#sheet").scrollTop = 0;
}

// Moves the focus down or up the rows, and says whether there was one to go to.
export function focusRow(step) {
  const links = [...document.querySelectorAll("#sheet tbody a")];
  const next = links[links.indexOf(document.activeElement) + step];
  next?.focus();
  return Boolean(next);
}
