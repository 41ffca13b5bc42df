// Values as people read and type them.

import { h } from "./dom.js";

export const END_OF_DAY = "23:59:59.999999";
// How much text a snippet keeps before its first match.
const LEAD = 30;

export const count = (number) => number.toLocaleString("en");

export const counted = (number, noun, plural = `${noun}s`) => `${count(number)} ${number === 1 ? noun : plural}`;

export const duration = (ms) => (ms >= 1000 ? `${(ms / 1000).toFixed(1)} s` : `${ms.toFixed(ms < 10 ? 2 : 0)} ms`);

export function size(bytes) {
  if (bytes === null) return "–";
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

// Rounded as `zpage ttl` does it: 0% and 100% mean none and all.
export function percent(part, whole) {
  const share = part / whole || 0;
  if (share > 0 && share < 0.01) return "<1%";
  if (share > 0.99 && share < 1) return ">99%";
  return `${(share * 100).toLocaleString("en", { maximumFractionDigits: 0, roundingMode: "halfEven" })}%`;
}

export const tile = (name, figure, note, isBad) =>
  h("div", { class: isBad && "bad" }, h("dt", {}, name), h("dd", {}, figure, h("small", {}, note)));

// A number as the API takes it. A comma counts only between thousands, so that 1,5 is refused and not read as 15.
export function plainNumber(typed) {
  const text = typed.normalize("NFKC").trim().replace("−", "-");
  return /^[-+]?[1-9]\d{0,2}([, _']\d{3})+(\.\d*)?$/.test(text) ? text.replace(/[, _']/g, "") : text;
}

// The end of a range, without the part of a time that goes without saying.
export function bound(value, lookup) {
  const [, day, clock] = value.match(/^(\d{4}-\d\d-\d\d)T([\d:.]+)(?:Z|\+00:00)?$/) ?? [];
  if (!day || !/^[gl]te?$/.test(lookup)) return value;
  const implied =
    lookup === "lte" ? /^23:59:59\.9{6}$|:59\.9{6}$|\.9{6}$/ : /^00:00(:00(\.0+)?)?$|(?<=:\d\d):00(\.0+)?$/;
  return `${day} ${clock.replace(implied, "")}`.trim();
}

export const isNumber = (field) => !field.many && ["int", "float", "decimal"].includes(field.kind);

// A number or a time as a place on an axis. A time with no zone is read as UTC.
export const position = (field, value) =>
  isNumber(field) ? Number(value) : Date.parse(value.replace(/T[\d:.]+$/, "$&Z"));

export const isTag = (field) => field.markers.includes("Tag");

export const isFacet = (field) => isTag(field) || (field.kind === "bool" && field.markers.includes("Sort"));

// Chinese, Japanese and Korean share characters but draw them differently, and a browser goes by `lang`.
function language(text) {
  if (/[\p{sc=Hiragana}\p{sc=Katakana}]/u.test(text)) return "ja";
  if (/\p{sc=Hangul}/u.test(text)) return "ko";
  return /\p{sc=Han}/u.test(text) ? "zh" : null;
}

// Where a text that has to be cut begins: at a word shortly before the stretch with the most different matches.
function snippetStart(letters, spans, longest) {
  const variety = ([start]) => {
    const near = spans.filter((span) => span[0] >= start && span[1] <= start + longest / 2);
    return new Set(
      near.map((span) =>
        letters
          .slice(...span)
          .join("")
          .toLowerCase(),
      ),
    ).size;
  };
  const scores = spans.slice(0, 100).map(variety);
  const [first = 0] = spans[scores.indexOf(Math.max(...scores))] ?? [];
  if (first < 2 * LEAD) return 0;
  const space = letters.slice(first - LEAD, first).indexOf(" ");
  return space < 0 ? first - LEAD / 2 : first - LEAD + space + 1;
}

// The server's spans count code points, where JavaScript's strings count UTF-16 units.
function marked(text, spans, longest) {
  if (!spans.length && text.length <= longest) return text;
  const letters = [...(spans.length ? text : text.slice(0, 2 * longest + 2))];
  const start = longest === Infinity ? 0 : snippetStart(letters, spans, longest);
  const end = Math.min(letters.length, start + longest);
  const cuts = [start, ...spans.flat().map((at) => Math.max(start, Math.min(at, end))), end];
  const pieces = cuts.slice(1).map((cut, at) => letters.slice(cuts[at], cut).join(""));
  return [
    start > 0 && "…",
    pieces.map((piece, at) => (at % 2 && piece ? h("mark", {}, piece) : piece)),
    end < letters.length && "…",
  ];
}

export function text(value, spans = [], longest = Infinity) {
  if (value === "") return h("span", { class: "absent" }, "empty");
  const isHeadword = /^\p{sc=Han}{1,12}$/u.test(value);
  return h("bdi", { lang: language(value), class: isHeadword && "headword" }, marked(value, spans, longest));
}

function written(field, item) {
  if (field.kind === "point") return `${item.lat}, ${item.lon}`;
  return field.kind === "datetime" ? item.replace("T", " ") : `${item}`;
}

// `highlights` are those of the value's record. `longest` cuts it short, for a table.
export function value(field, held, { highlights = {}, longest = Infinity } = {}) {
  if (held === null) return h("span", { class: "absent", title: "No value" }, "–");
  if (field.kind === "json") return h("code", {}, marked(JSON.stringify(held), [], longest));
  const one = (item, key) => text(written(field, item), Object.hasOwn(highlights, key) ? highlights[key] : [], longest);
  const pill = (item, key) => h("span", { class: "pill" }, one(item, key));
  if (field.many) return held.slice(0, longest).map((item, at) => pill(item, `${field.name}.${at}`));
  return (isTag(field) && field.kind === "str" ? pill : one)(held, field.name);
}
