// The filters in force, each with a way to remove it.

import { $, h, redraw } from "./dom.js";
import * as format from "./format.js";
import * as state from "./state.js";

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
