// The grouped view: the matches by one field, with a measure of each group as a chart and a table.

import { ask, inCollection } from "./api.js";
import { $, h, redraw } from "./dom.js";
import { facetLookup } from "./filters.js";
import * as format from "./format.js";
import * as state from "./state.js";

const MOST_GROUPS = 1000;
const USUAL_GROUPS = 100;
// With the minutes in each, roughly from a month up.
const UNITS = { minute: 1, hour: 60, day: 1440, week: 10_080, month: 43_830, quarter: 131_490, year: 525_960 };
const MEASURES = { sum: "Sum of", avg: "Average", min: "Least", max: "Greatest" };
// How much of a bucket's lower edge, in ISO 8601, names it.
const LETTERS = { minute: 16, hour: 16, day: 10, week: 10, month: 7, quarter: 7, year: 4 };

let drawnControls;
// The histograms of the side panel, which span each field. They hold only for the schema that they came with.
const axesOf = new WeakMap();

const isTime = (field) => field.markers.includes("Sort") && field.kind.startsWith("date");

function usualUnit(schema, field, units) {
  const { min, max } = axesOf.get(schema)?.[field.name] ?? {};
  const minutes = min ? (format.position(field, max) - format.position(field, min)) / 60_000 : Infinity;
  return units.find((unit) => minutes / UNITS[unit] < USUAL_GROUPS) ?? "year";
}

function measuresOf(fields) {
  const numbers = fields.filter(format.isNumber);
  const each = numbers.flatMap(({ name }) =>
    Object.entries(MEASURES).map(([key, word]) => [`${key}:${name}`, `${word} ${name}`]),
  );
  return new Map([["count", "Number of records"], ...each]);
}

// What the URL asks for, with a default for whatever it lacks. Times go by a unit, and numbers by their histogram.
function choice(schema) {
  const indexed = [...schema.fields.slice(1), ...schema.paths].filter(
    ({ markers }) => markers.includes("Tag") || markers.includes("Sort"),
  );
  const fields = indexed.toSorted((a, b) => format.isFacet(b) - format.isFacet(a));
  const field = fields.find(({ name }) => name === state.get("by")) ?? fields[0];
  const measures = measuresOf(indexed);
  const measure = measures.has(state.get("measure")) ? state.get("measure") : "count";
  const units = field && isTime(field) ? Object.keys(UNITS).slice(field.kind === "date" ? 2 : 0) : [];
  const per = state.get("per");
  const unit = units.length > 0 && (units.includes(per) ? per : usualUnit(schema, field, units));
  const hasEdges = Boolean(field) && format.isNumber(field) && !format.isTag(field);
  return { fields, field, measures, measure, units, unit, hasEdges };
}

export function drawGrouping(schema) {
  const { fields, field, measures, measure, units, unit } = choice(schema);
  const wanted = JSON.stringify([fields, field, measure, unit]);
  if (wanted === drawnControls && $("#grouping").firstChild) return;
  drawnControls = wanted;
  const select = (label, parameter, options, chosen) =>
    h(
      "select",
      {
        "aria-label": label,
        "data-key": parameter,
        onchange: (event) => state.update({ [parameter]: event.target.value }),
      },
      options.map(([value, words]) => h("option", { value, selected: value === chosen }, words)),
    );
  redraw(
    $("#grouping"),
    field && [
      select("Measure", "measure", [...measures], measure),
      h("span", {}, "by"),
      select(
        "Group by",
        "by",
        fields.map(({ name }) => [name, name]),
        field.name,
      ),
      unit &&
        select(
          "Unit of time",
          "per",
          units.map((name) => [name, `per ${name}`]),
          unit,
        ),
    ],
  );
}

export async function askGroups(schema, axes) {
  axesOf.set(schema, axes);
  const chosen = choice(schema);
  const { field, measure, unit, hasEdges } = chosen;
  if (!field) return { groups: [] };
  const edges = hasEdges && axes[field.name]?.edges;
  const key = `${field.name}${unit ? `:${unit}` : edges ? `:edges=${edges}` : ""}`;
  const isOrdered = Boolean(unit) || format.isNumber(field);
  const { body, ms } = await ask(inCollection(schema.name, "aggregate"), [
    ...state.filter(),
    ["groupBy", key],
    ["aggregate", "#records=count"],
    ["aggregate", `#measure=${measure}`],
    ["sort", isOrdered ? "" : "-#measure"],
    ["limit", MOST_GROUPS],
  ]);
  const groups = body.groups.map((group) => ({
    key: group[field.name],
    records: group["#records"],
    value: group["#measure"],
  }));
  return { ...chosen, groups, edges, isOrdered, hasMore: body.hasMore, ms };
}

// The start of the next unit of time, spelled as `start` is. There is none after the year 9999.
function following(start, unit) {
  const time = new Date(`${start.slice(0, 10)}T${start.slice(11, 19) || "00:00"}Z`);
  const months = { month: 1, quarter: 3, year: 12 }[unit];
  if (months) time.setUTCMonth(time.getUTCMonth() + months);
  else time.setUTCMinutes(time.getUTCMinutes() + UNITS[unit]);
  if (time.getUTCFullYear() > 9999) return undefined;
  return time.toISOString().slice(0, Math.min(19, start.length)) + start.slice(19);
}

// Large integers and Decimals come as text, and several of them can round to one Number.
function nextEdge(edges, key) {
  const at = edges.includes(key) ? edges.indexOf(key) : edges.findIndex((edge) => Number(edge) === Number(key));
  return edges[at + 1];
}

// A group's name, and the filter that gives its records.
function describe(key, { field, unit, edges }) {
  const named = (lookup) => `${field.name}__${lookup}`;
  if (key === null) return ["No value", { [named("isnull")]: true }];
  if (!unit && !edges) {
    const others = field.many ? state.fromRow(state.get(facetLookup(field))) : [];
    return [`${key}`, { [facetLookup(field)]: state.toRow([...new Set([...others, `${key}`])]) }];
  }
  const next = unit ? following(key, unit) : nextEdge(edges, key);
  const name = unit
    ? key.slice(0, LETTERS[unit]).replace("T", " ")
    : next === undefined
      ? `${key} and up`
      : `${key} to < ${next}`;
  // A bound that is already there and is the narrower stays.
  const narrower = (lookup, edge, sign) => {
    const now = state.get(named(lookup));
    const isKept =
      edge === undefined || (now && sign * (format.position(field, now) - format.position(field, edge)) > 0);
    return { [named(lookup)]: isKept ? now : edge };
  };
  return [name, { ...narrower("gte", key, 1), ...narrower("lt", next, -1) }];
}

// All with the same decimals, so that they line up. Large integers and Decimals come as text, which Intl keeps exact.
function figures(values) {
  const digits = values.every(Number.isInteger) ? 0 : 2;
  const isSmall = digits > 0 && values.every((value) => Math.abs(value) < 1);
  const options = isSmall
    ? { maximumSignificantDigits: 3 }
    : { minimumFractionDigits: digits, maximumFractionDigits: digits };
  const { format: written } = new Intl.NumberFormat("en", options);
  return (value) => (value === null ? "–" : written(value));
}

// Columns along an axis. Each stands where its key falls, so a month with no records leaves a gap.
function columns(rows, { field, unit, edges }, [least, most], figure) {
  const placed = rows.filter(({ key }) => key !== null);
  if (placed.length < 2) return null;
  const at = placed.map(({ key }, place) => (unit || edges ? format.position(field, key) : place));
  const step = Math.min(...at.slice(1).map((next, place) => next - at[place]));
  const span = at.at(-1) - at[0] + step;
  const column = ({ name, value, href, bar }, place) => {
    const style = { ...bar, "--at": (at[place] - at[0]) / span, "--width": step / span };
    return h("a", { href, tabindex: -1, title: `${name}: ${figure(value)}`, style }, h("i"));
  };
  return h(
    "figure",
    { class: "columns", "aria-hidden": "true" },
    h(
      "div",
      { class: "scale" },
      [most, least].map((value) => h("span", {}, figure(value))),
    ),
    h("div", { class: "area" }, placed.map(column)),
    h(
      "figcaption",
      {},
      [placed[0], placed.at(-1)].map(({ name }) => h("span", {}, name)),
    ),
  );
}

export function drawGroups(schema, found) {
  drawGrouping(schema);
  const { field, groups, measure, measures, isOrdered, hasMore } = found;
  if (!groups.length)
    return redraw(
      $("#grouped"),
      h(
        "div",
        { class: "blank" },
        h("h2", {}, field ? "Nothing matches" : "There is no Tag or Sort field to group by"),
      ),
    );
  const values = groups.map(({ value }) => Number(value)).filter(Number.isFinite);
  const [least, most] = [Math.min(0, ...values), Math.max(0, ...values)];
  const figure = figures(values);
  const rows = groups.map((group) => {
    const [name, filter] = describe(group.key, found);
    const value = Number.isFinite(Number(group.value)) ? Number(group.value) : 0;
    const bar = {
      "--from": (Math.min(0, value) - least) / (most - least || 1),
      "--share": Math.abs(value) / (most - least || 1),
    };
    return { ...group, name, bar, href: state.link({ ...filter, view: null, page: null }) };
  });
  const isCount = measure === "count";
  const row = ({ key, name, href, bar, value, records }) =>
    h(
      "tr",
      {},
      h(
        "th",
        { scope: "row" },
        h(
          "a",
          { href, "data-key": name, class: key === null && "absent", title: "Show these records" },
          format.text(name),
        ),
      ),
      h("td", { class: "plot" }, h("i", { style: bar })),
      h("td", { class: "number", title: value }, figure(value)),
      !isCount && h("td", { class: "number absent" }, format.count(records)),
    );
  const names = [
    `${field.name}${field.aware ? " (UTC)" : ""}`,
    "",
    ...(isCount ? [] : [measures.get(measure)]),
    "Records",
  ];
  const headings = names.map((name, at) => h("th", { scope: "col", class: at > 1 && "number" }, name));
  redraw(
    $("#grouped"),
    hasMore &&
      h(
        "p",
        { class: "absent" },
        `These are the ${isOrdered ? "first" : "top"} ${format.count(MOST_GROUPS)} groups. A filter brings up the others.`,
      ),
    isOrdered && columns(rows, found, [least, most], figure),
    h("table", { class: "ranking" }, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, rows.map(row))),
  );
}
