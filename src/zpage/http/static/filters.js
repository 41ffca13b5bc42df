// The side panel: a facet for each tag, and a range for each field that has an order.

import { ask, inCollection, oneAtATime } from "./api.js";
import { $, fill, h, onTyping, redraw } from "./dom.js";
import * as format from "./format.js";
import * as state from "./state.js";

const FEW_VALUES = 5;
const MANY_VALUES = 500;
const TYPING_PAUSE_MS = 250;

let panels = [];
let countedFor;

// Ticking two values of a list asks for both, and of any other field for either.
const facetLookup = (field) => `${field.name}__${field.many ? "all" : "in"}`;

function facet(schema, field) {
  const lookup = facetLookup(field);
  const list = h("div", { class: "facet" });
  let [limit, counts] = [FEW_VALUES, []];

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
      h("small", {}, count === null ? "" : format.count(count)),
    );
  };

  function draw() {
    const chosen = state.fromRow(state.get(lookup));
    const known = new Map(counts.map(({ value, count }) => [`${value}`, count]));
    const values = [...new Set([...[...known.keys()].slice(0, limit), ...chosen])];
    if (format.isNumber(field)) values.sort((a, b) => a - b);
    const countOf = (value) => known.get(value) ?? (counts.length < MANY_VALUES ? 0 : null);
    const most = counts[0]?.count ?? 1;
    const onclick = () => {
      limit = limit === FEW_VALUES ? MANY_VALUES : FEW_VALUES;
      draw();
    };
    const all = counts.length < MANY_VALUES ? `All ${counts.length}` : `The top ${MANY_VALUES}`;
    const toggle = limit === FEW_VALUES ? all : "Fewer";
    redraw(
      list,
      values.map((value) => option(value, countOf(value), most, chosen)),
      !values.length && h("p", { class: "absent" }, "No values"),
      counts.length > FEW_VALUES && h("button", { type: "button", class: "link", "data-key": "more", onclick }, toggle),
    );
  }

  async function recount() {
    // Left out, the field's own filter would hide the very values that could be added to it.
    const others = state.filter().filter(([name]) => field.many || name !== lookup);
    const question = [...others, ["facet", field.name], ["limit", MANY_VALUES]];
    counts = (await ask(inCollection(schema.name, "facets"), question)).body.facets[field.name];
    draw();
  }

  return { field, content: list, draw, recount };
}

function lookupInput(field, lookup, label) {
  const name = `${field.name}__${lookup}`;
  const zone = field.aware ? "Z" : "";
  const type = { date: "date", datetime: "datetime-local" }[field.kind] ?? "text";
  const input = h("input", { type, placeholder: label, "aria-label": `${field.name} ${label}`, autocomplete: "off" });
  onTyping(input, TYPING_PAUSE_MS, (typed) => {
    const value = format.isNumber(field) ? typed.normalize("NFKC").trim() : typed;
    const isUnfinished = format.isNumber(field) && /^[-+.]+$/.test(value);
    if (!isUnfinished) state.refine({ [name]: value ? value + zone : null }, name);
  });
  const draw = () => fill(input, (state.get(name) ?? "").replace(zone && /(Z|\+00:00)$/, ""));
  return { input, draw };
}

function range(schema, field) {
  const ends = [lookupInput(field, "gte", "from"), lookupInput(field, "lte", "to")];
  async function recount() {
    if (!format.isNumber(field)) return;
    const others = state.filter().filter(([name]) => !name.startsWith(`${field.name}__`));
    const question = [...others, ["min", field.name], ["max", field.name]];
    const { body } = await ask(inCollection(schema.name, "facets"), question);
    ends[0].input.placeholder = body.min[field.name] ?? "from";
    ends[1].input.placeholder = body.max[field.name] ?? "to";
  }
  const content = h("div", { class: `range ${field.kind}` }, ends[0].input, h("span", {}, "–"), ends[1].input);
  return { field, content, recount, note: field.aware && "UTC", draw: () => ends.forEach((end) => end.draw()) };
}

function exact(field, lookup, label) {
  const { input, draw } = lookupInput(field, lookup, label);
  return { field, content: h("div", { class: "range" }, input), draw };
}

// Facets come first, then ranges, then the boxes for one value.
function panelsOf(schema) {
  const [id, ...fields] = [...schema.fields, ...schema.paths];
  const marked = (marker) => fields.filter((field) => field.markers.includes(marker));
  const isFlag = (field) => field.kind === "bool";
  return [
    ...[...new Set([...marked("Tag"), ...marked("Sort").filter(isFlag)])].map((field) => facet(schema, field)),
    ...marked("Sort").filter((field) => !isFlag(field)).map((field) => range(schema, field)),
    ...marked("Text").map((field) => exact(field, "startswith", "starts with")),
    ...[...marked("Unique"), id].map((field) => exact(field, "eq", "is exactly")),
  ];
}

export function buildFilters(schema) {
  [panels, countedFor] = [panelsOf(schema), null];
  const fieldset = ({ field, note, content }) =>
    h("fieldset", {}, h("legend", {}, format.text(field.name), note && h("small", {}, note)), content);
  redraw($("#filters"), panels.map(fieldset));
}

export function drawFilters() {
  for (const panel of panels) panel.draw();
}

// One panel after another, so that they never keep the next page waiting.
export const recountFilters = oneAtATime(async () => {
  const current = () => JSON.stringify(state.filter());
  const [started, mine] = [current(), panels];
  if (countedFor === started) return;
  countedFor = null;
  for (const panel of mine) {
    await panel.recount?.();
    if (panels !== mine || current() !== started) return;
  }
  countedFor = started;
});
