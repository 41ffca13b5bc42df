// The filters that have bounds: the two ends of a range, and the circle around a place.

import { fill, h, onTyping } from "./dom.js";
import * as format from "./format.js";
import { histogram } from "./histogram.js";
import * as state from "./state.js";

export const TYPING_PAUSE_MS = 250;
const USUAL_KM = 10;

const box = (label, attributes) => h("input", { "aria-label": label, autocomplete: "off", ...attributes });

// Each kind of end has its inputs, `read` for the bound in them (null while it is unfinished), and `write`.
function valueEnd(field, label) {
  const input = box(label, field.kind === "date" ? { type: "date", max: "9999-12-31" } : {});
  const read = () => {
    const typed = format.isNumber(field) ? format.plainNumber(input.value) : input.value;
    return format.isNumber(field) && /^[-+.]+$|,$/.test(typed) ? null : typed;
  };
  const write = (bound) => read() === bound || fill(input, bound); // 1,000 stays as it was typed
  return { inputs: [input], read, write };
}

// The time may be left out. An upper end takes in all of its day, minute or second.
function timeEnd(field, label, isUpper) {
  const day = box(label, { type: "date", max: "9999-12-31" });
  const time = box(`${label}, time of day`, { class: "time", placeholder: isUpper ? "23:59" : "00:00" });
  const read = () => {
    day.required = time.value !== ""; // which shows the hint, as half a date does
    const clock = time.value
      .normalize("NFKC")
      .trim()
      .replace(/:$/, "")
      .replace(/^\d(?!\d)/, "0$&");
    const rest = (isUpper ? format.END_OF_DAY : "00:00:00").slice(clock.length);
    return day.value && `${day.value}T${clock}${rest}${field.aware ? "Z" : ""}`;
  };
  const write = (bound, lookup) => {
    if (read() === bound || day.dataset.typing || time.dataset.typing) return;
    const isElsewhere = /T.*[+-]\d\d:\d\d$/.test(bound) && !Number.isNaN(Date.parse(bound));
    const [date, clock = ""] = format.bound(isElsewhere ? new Date(bound).toISOString() : bound, lookup).split(" ");
    [day.value, time.value, day.required] = [date, clock, false];
  };
  return { inputs: [day, time], read, write, hint: h("p", { class: "hint" }, "Give the whole date too.") };
}

// A typed end includes its value. A dragged upper end is the next bar's edge, which it leaves out.
function end(field, isUpper) {
  const [closed, open] = isUpper ? ["lte", "lt"] : ["gte", "gt"];
  const isTime = field.kind.startsWith("date");
  const words = isUpper ? ["to", isTime ? "before" : "below"] : ["from", isTime ? "after" : "above"];
  const { inputs, read, write, hint } = (field.kind === "datetime" ? timeEnd : valueEnd)(
    field,
    `${field.name} ${words[0]}`,
    isUpper,
  );
  const word = h("span", { "aria-hidden": "true" });
  const named = (lookup) => `${field.name}__${lookup}`;
  const typed = (_, gesture) =>
    read() === null || state.refine({ [named(closed)]: read() || null, [named(open)]: null }, gesture);
  for (const input of inputs) onTyping(input, TYPING_PAUSE_MS, typed);
  const draw = () => {
    const lookup = state.get(named(closed)) === null && state.get(named(open)) !== null ? open : closed;
    word.textContent = words[Number(lookup === open)];
    write(state.get(named(lookup)) ?? "", lookup);
  };
  return { input: inputs[0], element: h("div", { class: "end" }, word, inputs, hint), draw };
}

export function range(field) {
  const [ends, bars] = [[end(field, false), end(field, true)], histogram(field)];
  const draw = (answer) => {
    const counted = answer?.histograms[field.name];
    for (const each of ends) each.draw();
    bars.draw(counted);
    if (format.isNumber(field))
      [ends[0].input.placeholder, ends[1].input.placeholder] = [counted?.min ?? "", counted?.max ?? ""];
  };
  const content = [
    bars.element,
    h(
      "div",
      { class: `ends ${field.kind}` },
      ends.map((each) => each.element),
    ),
  ];
  return { field, content, draw, note: field.aware && "UTC" };
}

export function nearby(field) {
  const name = `${field.name}__near`;
  const place = box(`${field.name} near`, { placeholder: "lat, lon" });
  const km = box(`${field.name} within km`, { class: "time", placeholder: USUAL_KM, inputmode: "decimal" });
  const read = () => {
    const centre = place.value.split(/[\s,;]+/).filter(Boolean);
    return centre.length > 1 ? `${centre},${Math.round((format.plainNumber(km.value) || USUAL_KM) * 1000)}` : "";
  };
  for (const input of [place, km])
    onTyping(input, TYPING_PAUSE_MS, (_, gesture) => state.refine({ [name]: read() || null }, gesture));
  const draw = () => {
    if (read() === (state.get(name) ?? "") || place.dataset.typing || km.dataset.typing) return;
    const parts = state.fromRow(state.get(name));
    [km.value, place.value] = [parts.length ? parts.pop() / 1000 : "", parts.join(", ")];
  };
  return {
    field,
    content: h("div", { class: "ends" }, h("div", { class: "end" }, h("span", {}, "near"), place, km, "km")),
    draw,
  };
}
