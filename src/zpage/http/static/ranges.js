// The filters that have bounds: the two ends of a range, and the circle around a place.

import { fill, h, onTyping, redraw } from "./dom.js";
import * as format from "./format.js";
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

// The bars behind a range. A drag across them picks a range, and its two handles also move by the arrow keys.
//
// Positions are between the bars: 0 is before the first, and means no lower bound; `size` is after the last.

const STEPS = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  PageDown: -5,
  PageUp: 5,
  Home: -Infinity,
  End: Infinity,
};

const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

function histogram(field) {
  const named = (lookup) => `${field.name}__${lookup}`;
  const bars = h("div", { class: "bars answer", "aria-hidden": "true" });
  const handles = ["lowest", "highest"].map((word) =>
    h("div", { role: "slider", tabindex: 0, "aria-label": `${word} ${field.name}`, "aria-valuemin": 0 }),
  );
  const element = h("div", { class: "histogram", hidden: true }, bars, handles);
  let [edges, drawn] = [[], null];

  const numeric = (value) => format.position(field, value);

  // The bars that hold any of the range.
  function picked() {
    const bound = (...lookups) => lookups.map((lookup) => state.get(named(lookup))).find(Boolean);
    const [low, high] = [bound("gte", "gt"), bound("lte", "lt")];
    const countUpTo = (value, isOpen) =>
      edges.filter((edge) => (isOpen ? numeric(edge) < numeric(value) : numeric(edge) <= numeric(value))).length;
    return [low ? Math.max(0, countUpTo(low) - 1) : 0, high ? countUpTo(high, !bound("lte")) : edges.length];
  }

  const from = (at) => ({ [named("gt")]: null, [named("gte")]: at > 0 ? edges[at] : null });
  const upTo = (at) => ({ [named("lte")]: null, [named("lt")]: edges[at] ?? null });
  const pick = (changes) => state.refine(changes, state.thisPress());

  // The other end stays exactly as it was typed.
  function move(side, to) {
    const [low, high] = picked();
    pick(side ? upTo(clamp(to, low + 1, edges.length)) : from(clamp(to, 0, high - 1)));
  }

  handles.forEach((handle, side) => {
    handle.onkeydown = (event) => {
      if (!(event.key in STEPS) || event.altKey || event.metaKey) return;
      event.preventDefault();
      move(side, picked()[side] + STEPS[event.key]);
    };
  });

  // A press alone picks nothing, since a finger may go on to scroll the panel.
  element.onpointerdown = (down) => {
    if (down.button) return;
    const { left, width } = bars.getBoundingClientRect();
    const position = (event) => ((event.clientX - left) / width) * edges.length;
    const barAt = (event) => clamp(Math.floor(position(event)), 0, edges.length - 1);
    const side = handles.indexOf(down.target);
    let hasMoved = false;
    const follow = (event) => {
      const [first, last] = [barAt(down), barAt(event)].sort((a, b) => a - b);
      if (side < 0) pick({ ...from(first), ...upTo(last + 1) });
      else if (hasMoved) move(side, Math.round(position(event)));
    };
    element.setPointerCapture(down.pointerId);
    element.onpointermove = (event) => {
      hasMoved ||= Math.abs(event.clientX - down.clientX) > Math.max(4, Math.abs(event.clientY - down.clientY));
      if (hasMoved) follow(event);
    };
    element.onpointerup = follow;
    element.onlostpointercapture = () => (element.onpointermove = element.onpointerup = null);
  };

  function drawBars(counts) {
    const most = Math.max(1, ...counts);
    const shown = (edge) => format.bound(`${edge}`, "gte");
    const bar = (count, at) => {
      const span =
        at + 1 < edges.length ? `${shown(edges[at])} to below ${shown(edges[at + 1])}` : `from ${shown(edges[at])}`;
      // By the square root, so that a long tail can be seen beside its peak.
      const share = count && Math.max(0.04, Math.sqrt(count / most));
      return h("i", { title: `${span}: ${format.counted(count, "record")}`, style: { "--share": share } });
    };
    redraw(bars, counts.map(bar));
  }

  function draw(counted) {
    // While a request fails the bars lie flat, and their edges are still the way to another range.
    edges = counted?.edges ?? edges;
    element.hidden = edges.length < 2;
    const counts = counted?.counts ?? edges.map(() => 0);
    if (drawn !== `${[edges, counts]}`) drawBars(counts);
    drawn = `${[edges, counts]}`;
    const ends = picked();
    [...bars.children].forEach((bar, at) => bar.classList.toggle("out", at < ends[0] || at >= ends[1]));
    element.classList.toggle(
      "picked",
      state.lookups().some(([name]) => state.split(name)[0] === field.name),
    );
    handles.forEach((handle, side) => {
      const at = ends[side];
      const words = at > 0 && at < edges.length ? format.bound(`${edges[at]}`, "gte") : "no bound";
      Object.assign(handle, { ariaValueMax: edges.length, ariaValueNow: at, ariaValueText: words });
      handle.style.setProperty("--at", at / edges.length || 0);
    });
  }

  return { element, draw };
}
