// Small settings, as text in localStorage. Each has its own key and is read at each use, so tabs agree.

import { warn } from "./notices.js";

const PREFIX = "hearth.1."; // the number is the format's version
const unsaved = new Map();

/** The empty string stands for a preference that is not set. */
export function preference(name) {
  try {
    return unsaved.get(name) ?? localStorage.getItem(PREFIX + name) ?? "";
  } catch {
    return ""; // the browser forbids storage, which setPreference reports
  }
}

export function setPreference(name, text) {
  try {
    if (text) localStorage.setItem(PREFIX + name, text);
    else localStorage.removeItem(PREFIX + name);
    unsaved.delete(name);
  } catch (error) {
    unsaved.set(name, text);
    warn("preferences", `Your settings last only until this tab closes: ${error.message}`);
  }
}
