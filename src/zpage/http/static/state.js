// What the page shows is all in its URL. A filter is a parameter spelled as in the API: origin__in=JFK,LGA.

let state = new URLSearchParams(location.search);
let listener;
let pendingWrite;
let lastGesture = null;

export const get = (name) => state.get(name);

const OWN = "collection view q sort page size record steps by per measure pattern allow leaks".split(" ");
let [fields, lookupNames] = [[], []];

export function knowFields(known) {
  fields = known.flatMap(({ name, parent }) => (parent ? [name, name.replaceAll(".", "__")] : [name]));
  lookupNames = ["gte", "lte", "all", ...known.flatMap((field) => field.lookups)];
}

// A filter's field and lookup: address__city__in is address.city and in.
export function split(name) {
  const [, field = name, lookup = "eq"] = (!fields.includes(name) && name.match(/^(.+)__(.+)$/s)) || [];
  const dotted = field.replaceAll("__", ".");
  return [fields.includes(dotted) ? dotted : field, lookup];
}

// Other sites add parameters of their own to a link. But a lookup on a field that has gone must be reported.
function isFilter(name) {
  const [field, lookup] = split(name);
  return (
    name === "exclude" ||
    (!OWN.includes(name) && fields.includes(field)) ||
    (field !== name && lookupNames.includes(lookup))
  );
}

export const lookups = () => [...state].filter(([name]) => isFilter(name));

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

// Spells out what the URL left to a default, with no step of the history.
export function settle(name, value) {
  state = new URLSearchParams([[name, value], ...changed(state, { [name]: null })]);
  history.replaceState(null, "", `?${state}`);
}

// Null removes a parameter. The changes of one `gesture`, such as a drag, are one step of the history.
export function update(changes, gesture = null) {
  go(changed(state, changes), gesture);
}

// The same for a change that makes the page number meaningless.
export const refine = (changes, gesture) => update({ ...changes, page: null }, gesture);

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

// A gesture lasts from one press of a key or a pointer to the next. A key that is held down is one press.
let press = {};
addEventListener("pointerdown", () => (press = {}), true);
addEventListener("keydown", (event) => event.repeat || (press = {}), true);
export const thisPress = () => press;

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
