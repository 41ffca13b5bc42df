// Values as people read them.

import { h } from "./dom.js";

export const count = (number) => number.toLocaleString("en");

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const duration = (ms) => (ms >= 1000 ? `${(ms / 1000).toFixed(1)} s` : `${ms.toFixed(ms < 10 ? 2 : 0)} ms`);

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export const isNumber = (field) => !field.many && ["int", "float", "decimal"].includes(field.kind);

export const isTag = (field) => field.markers.includes("Tag");

// Chinese, Japanese and Korean share characters but draw them differently, and a browser goes by `lang`.
function language(text) {
  if (/[\p{sc=Hiragana}\p{sc=Katakana}]/u.test(text)) return "ja";
  if (/\p{sc=Hangul}/u.test(text)) return "ko";
  return /\p{sc=Han}/u.test(text) ? "zh" : null;
}

function marked(text, words) {
  if (!words.length) return text;
  const any = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|");
  return text.split(new RegExp(`(${any})`, "iu")).map((part, at) => (at % 2 ? h("mark", {}, part) : part));
}

export function text(value, words = []) {
  if (value === "") return h("span", { class: "absent" }, "empty");
  const isHeadword = /^\p{sc=Han}{1,12}$/u.test(value);
  return h("bdi", { lang: language(value), class: isHeadword && "headword" }, marked(value, words));
}

// `longest` cuts it short, for a table.
export function value(field, held, { words = [], longest = Infinity } = {}) {
  if (held === null) return h("span", { class: "absent", title: "No value" }, "–");
  const cut = (whole) => (whole.length > longest ? `${[...whole.slice(0, longest)].slice(0, -1).join("")}…` : whole);
  if (field.kind === "json") return h("code", {}, cut(JSON.stringify(held, null, longest === Infinity ? 2 : 0)));
  const one = (item) => {
    const written = field.kind === "datetime" ? item.replace("T", " ") : `${item}`;
    return text(cut(field.kind === "point" ? `${item.lat}, ${item.lon}` : written), words);
  };
  const pill = (item) => h("span", { class: "pill" }, one(item));
  if (field.many) return held.slice(0, longest).map(pill);
  return isTag(field) && field.kind === "str" ? pill(held) : one(held);
}
