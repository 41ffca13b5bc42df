// The bars behind a range. A drag across them picks a range, and its two handles also move by the arrow keys.
//
// Positions are between the bars: 0 is before the first, and means no lower bound; `size` is after the last.

import { h, redraw } from "./dom.js";
import * as format from "./format.js";
import * as state from "./state.js";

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

export function histogram(field) {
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
