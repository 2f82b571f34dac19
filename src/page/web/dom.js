// Builds and updates DOM nodes. Strings only ever become text nodes.

// Strokes on a square of 24.
const ICONS = {
  add: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  continue: "M6 7l5 5-5 5M13 7l5 5-5 5",
  copy: "M11 9h7a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2h-7a2 2 0 0 1-2-2v-7a2 2 0 0 1 2-2zM5 15a1 1 0 0 1-1-1V6a2 2 0 0 1 2-2h8a1 1 0 0 1 1 1",
  delete: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  done: "M5 13l4 4L19 7",
  down: "M12 5v14M6 13l6 6 6-6",
  edit: "M4 20l1-5L16 4l4 4L9 19zM13.5 6.5l4 4",
  experts: "M5 5h5v5H5zM14 5h5v5h-5zM5 14h5v5H5zM14 14h5v5h-5z",
  image: "M6 5h12a2 2 0 0 1 2 2v10a2 2 0 0 1-2 2H6a2 2 0 0 1-2-2V7a2 2 0 0 1 2-2zM4 16l5-5 8 8M15.5 9.5h.01",
  regenerate: "M20 12a8 8 0 1 1-2.6-5.9L20 8.5M20 4v4.5h-4.5",
  search: "M11 5a6 6 0 1 0 .01 0M15.5 15.5L20 20",
  send: "M12 19V5M6 11l6-6 6 6",
  settings: "M4 8h9M19 8h1M4 16h1M11 16h9M16 5.5a2.5 2.5 0 1 0 .01 0M8 13.5a2.5 2.5 0 1 0 .01 0",
  sidebar: "M6 5h12a2 2 0 0 1 2 2v10a2 2 0 0 1-2 2H6a2 2 0 0 1-2-2V7a2 2 0 0 1 2-2zM10 5v14",
  stop: "M8 8h8v8H8z",
};

export const byId = (id) => document.getElementById(id);

/** element("a", { href }, ["text", node]). The first object sets properties. A false or null child is left out. */
export function element(tag, properties = {}, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) if (child) node.append(child);
  return node;
}

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

export function iconButton(name, label, onclick) {
  return element("button", { type: "button", className: `icon ${name}`, title: label, ariaLabel: label, onclick }, [
    icon(name),
  ]);
}

export function textButton(label, onclick, className = "") {
  return element("button", { type: "button", className, onclick }, [label]);
}

/** Whether a key belongs to an input method. Safari ends the composition first, and leaves only the code 229. */
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

export const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

/** Puts the focus in the message box, unless that would bring up a keyboard over the page. */
export function restFocus() {
  byId(isTouchScreen() ? "log" : "prompt").focus({ preventScroll: true });
}

/** Makes a textarea as tall as its text. */
export function fitHeight(textarea) {
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight}px`;
}

/** Makes the children of `parent`, from `first` on, look like `nodes`. What already does stays in place, and so keeps
 * its focus, selection and scroll position. */
export function patch(parent, first, nodes) {
  let old = first;
  for (const node of nodes) {
    const next = old?.nextSibling;
    if (old) patchNode(old, node);
    else parent.append(node);
    old = next;
  }
  while (old) {
    const next = old.nextSibling;
    old.remove();
    old = next;
  }
}

function patchNode(old, node) {
  if (old instanceof Text && node instanceof Text && node.data.startsWith(old.data)) {
    if (node.length > old.length) old.appendData(node.data.slice(old.length));
  } else if (!old.isEqualNode(node)) {
    if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, old.firstChild, [...node.childNodes]);
    else old.replaceWith(node);
  }
}
