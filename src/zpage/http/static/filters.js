// The side panel: a facet for each tag, and a range for each field that has an order. Above the rows, a chip
// shows each filter in force.

import { $, fill, h, onTyping, redraw } from "./dom.js";
import * as format from "./format.js";
import { nearby, range, TYPING_PAUSE_MS } from "./ranges.js";
import * as state from "./state.js";

const FEW_VALUES = 5;
const MANY_VALUES = 500; // as in collection/view.py

let panels = [];

// Ticking two values of a list asks for both, and of any other field for either.
export const facetLookup = (field) => `${field.name}__${field.many ? "all" : "in"}`;

function facet(field) {
  const lookup = facetLookup(field);
  const list = h("div", { class: "facet" });
  let [limit, drawn] = [FEW_VALUES, null];

  const option = (value, count, most, chosen) => {
    const onchange = () => {
      const now = state.fromRow(state.get(lookup));
      const next = now.includes(value) ? now.filter((other) => other !== value) : [...now, value];
      state.refine({ [lookup]: next.length ? state.toRow(next) : null });
    };
    return h(
      "label",
      { style: { "--share": (count ?? 0) / most } },
      h("input", { type: "checkbox", checked: chosen.includes(value), "data-key": `=${value}`, onchange }),
      format.text(value),
      h("small", { class: "answer" }, count === null ? "" : format.count(count)),
    );
  };

  function draw(answer) {
    const [chosen, counted] = [state.fromRow(state.get(lookup)), answer?.facets[field.name]];
    const wanted = JSON.stringify([chosen, counted, limit]);
    if (wanted === drawn) return; // a box that is replaced between a press and its release loses the click
    drawn = wanted;
    const counts = counted ?? [];
    const known = new Map(counts.map(({ value, count }) => [`${value}`, count]));
    const values = [...new Set([...[...known.keys()].slice(0, limit), ...chosen])];
    if (format.isNumber(field)) values.sort((a, b) => a - b);
    const countOf = (value) => known.get(value) ?? (counted && counts.length < MANY_VALUES ? 0 : null);
    const most = counts[0]?.count ?? 1;
    const onclick = () => {
      limit = limit === FEW_VALUES ? MANY_VALUES : FEW_VALUES;
      draw(answer);
    };
    const all = counts.length < MANY_VALUES ? `All ${counts.length}` : `The top ${MANY_VALUES}`;
    const toggle = limit === FEW_VALUES ? all : "Fewer";
    redraw(
      list,
      values.map((value) => option(value, countOf(value), most, chosen)),
      !values.length && h("p", { class: "absent" }, counted ? "No values" : "Not counted"),
      counts.length > FEW_VALUES && h("button", { type: "button", class: "link", "data-key": "more", onclick }, toggle),
    );
  }

  return { field, content: list, draw };
}

function exact(field, lookup, label) {
  const name = `${field.name}__${lookup}`;
  const input = h("input", { placeholder: label, "aria-label": `${field.name} ${label}`, autocomplete: "off" });
  onTyping(input, TYPING_PAUSE_MS, (typed, gesture) => {
    state.refine({ [name]: (format.isNumber(field) ? format.plainNumber(typed) : typed) || null }, gesture);
  });
  return { field, content: h("div", { class: "ends" }, input), draw: () => fill(input, state.get(name) ?? "") };
}

// Facets come first, then ranges, then the boxes for one value.
function panelsOf(schema) {
  const [id, ...fields] = [...schema.fields, ...schema.paths];
  const marked = (marker) => fields.filter((field) => field.markers.includes(marker));
  return [
    ...fields.filter(format.isFacet).map(facet),
    ...marked("Sort")
      .filter((field) => field.kind !== "bool")
      .map(range),
    ...marked("Geo").map(nearby),
    ...marked("Text").map((field) => exact(field, "startswith", "starts with")),
    ...[...marked("Unique"), id].map((field) => exact(field, "eq", "is exactly")),
  ];
}

export function buildFilters(schema) {
  panels = panelsOf(schema);
  const fieldset = ({ field, note, content }) =>
    h("fieldset", {}, h("legend", {}, format.text(field.name), " ", note && h("small", {}, note)), content);
  redraw($("#filters"), panels.map(fieldset));
}

// `answer` has the counts, and is null if there are none to show.
export function drawFilters(answer) {
  for (const panel of panels) panel.draw(answer);
}

const SIGNS = { eq: "is", in: "is", all: "has", gt: ">", gte: "≥", lt: "<", lte: "≤", startswith: "starts with" };

function words(lookup, value) {
  if (lookup === "in" || lookup === "all") return state.fromRow(value).join(lookup === "in" ? " or " : " and ");
  const [, place, metres] = (lookup === "near" && value.match(/^(.*),([^,]*)$/)) || [];
  if (place) return `${place.replace(",", ", ")}, within ${format.count(metres / 1000)} km`;
  return format.bound(value, lookup);
}

function chip([name, value]) {
  const [field, lookup] = name === "exclude" ? [name, ""] : state.split(name);
  return h(
    "button",
    { type: "button", class: "chip", title: "Remove", "data-key": name, onclick: () => state.refine({ [name]: null }) },
    h("span", {}, format.text(field), ` ${SIGNS[lookup] ?? lookup} `, h("b", {}, format.text(words(lookup, value)))),
  );
}

export function clearFilters() {
  state.refine(Object.fromEntries(state.filter().map(([name]) => [name, null])));
}

export function drawChips() {
  const lookups = state.lookups();
  const clear = h("button", { type: "button", class: "link", onclick: clearFilters }, "Clear all");
  redraw($("#chips"), lookups.map(chip), lookups.length > 1 && clear);
  $("#toggle-filters").textContent = lookups.length ? `Filters · ${lookups.length}` : "Filters";
}
