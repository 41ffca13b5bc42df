// Builds elements. Strings only ever become text nodes, so a record's text cannot turn into markup.

export const $ = (selector) => document.querySelector(selector);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") for (const entry of Object.entries(value)) element.style.setProperty(...entry);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

// Replaces the children. The keyboard's focus passes to the new element that has the same data-key.
export function redraw(container, ...children) {
  const key = container.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
  container.replaceChildren(...present(children));
  if (key === undefined) return;
  const keyed = [...container.querySelectorAll("[data-key]")];
  (keyed.find((element) => element.dataset.key === key) ?? keyed[0])?.focus({ preventScroll: true });
}

// Sets an input's value, unless somebody is typing in it.
export function fill(input, value) {
  if (!input.dataset.typing) input.value = value;
}

const NEW_GESTURE_AFTER_MS = 1000;

// Calls back once the typing pauses, and never with half of a syllable from an input method. It is given the text and
// a gesture, which lasts until the typist rests, presses Enter, leaves or replaces the text.
export function onTyping(input, pauseMs, callback) {
  let [timer, gesture, last, lastAt] = [null, {}, "", 0];
  const finish = () => {
    const [text, now] = [input.value, Date.now()];
    if (now - lastAt > NEW_GESTURE_AFTER_MS || !(text.startsWith(last) || last.startsWith(text))) gesture = {};
    [last, lastAt] = [text, now];
    if (input.isConnected) callback(text, gesture); // else it was typed for the collection shown before
    delete input.dataset.typing;
  };
  const typed = (event) => {
    clearTimeout(timer);
    input.dataset.typing = "yes";
    if (!event.isComposing) timer = setTimeout(finish, pauseMs);
  };
  input.addEventListener("input", typed);
  input.addEventListener("compositionend", typed);
  input.addEventListener("blur", () => (lastAt = 0));
  input.addEventListener("keydown", (event) => event.key === "Enter" && (lastAt = 0));
  return input;
}
