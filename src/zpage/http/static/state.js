// What the page shows is all in its URL. A filter is a parameter spelled as in the API: origin__in=JFK,LGA.

let state = new URLSearchParams(location.search);
let listener;
let pendingWrite;

export const get = (name) => state.get(name);

const OWN = ["collection", "view", "q", "sort", "page", "size", "record", "pattern", "allow"];
let fields = [];

// A bare name is a filter only if it is a field's, since other sites add parameters of their own to a link.
export function knowFields(names) {
  fields = names.filter((name) => !OWN.includes(name));
}

export const lookups = () => [...state].filter(([name]) => name.includes("__") || ["exclude", ...fields].includes(name));

// Everything that decides which records match.
export const filter = () => [...(get("q") ? [["q", get("q")]] : []), ...lookups()];

function changed(from, changes) {
  const next = new URLSearchParams(from);
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) next.delete(name);
    else next.set(name, value);
  }
  return next;
}

export const link = (changes) => `?${changed(state, changes)}`;

function writeNow() {
  if (pendingWrite) history.replaceState(null, "", `?${state}`);
  pendingWrite = clearTimeout(pendingWrite);
}

// Null removes a parameter. A run of changes with one `gesture`, such as typing, is one step of the history.
export function update(changes, gesture = null) {
  go(changed(state, changes), gesture);
}

// The same for a change that makes the page number meaningless.
export const refine = (changes, gesture) => update({ ...changes, page: null }, gesture);

let lastGesture = null;

export function go(next, gesture = null) {
  if (`${next}` === `${state}`) return;
  const continues = gesture !== null && gesture === lastGesture;
  if (!continues) writeNow();
  [state, lastGesture] = [next, gesture];
  // Browsers limit how often the history may be written.
  if (continues) pendingWrite ??= setTimeout(writeNow, 300);
  else history.pushState(null, "", `?${state}`);
  listener();
}

export function watch(callback) {
  listener = callback;
  addEventListener("popstate", () => {
    pendingWrite = clearTimeout(pendingWrite);
    [state, lastGesture] = [new URLSearchParams(location.search), null];
    listener();
  });
}

// The values of `in` and `all` are one row of CSV, and so is a sort.
export const toRow = (values) =>
  values.map((value) => (/^$|^ |[",\r\n]/.test(value) ? `"${value.replaceAll('"', '""')}"` : value)).join(",");

export const fromRow = (row) =>
  [...(row ?? "").matchAll(/"((?:[^"]|"")*)"|[^,]+/g)].map(([plain, quoted]) => quoted?.replaceAll('""', '"') ?? plain);
