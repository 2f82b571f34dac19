// What the page has to say: notices above the message box, and words for screen readers alone.

import { byId, element, iconButton, restFocus, textButton } from "./dom.js";

const shown = new Map();

/** Shows a notice until it is dismissed, in place of the last one on its topic. `actions` maps labels to functions. */
export function notify(topic, text, { actions = {}, isError = false } = {}) {
  withdraw(topic);
  const button = ([label, action]) => textButton(label, action, "quiet");
  const notice = element("div", { className: isError ? "notice error" : "notice" }, [
    element("p", { role: isError ? "alert" : "status" }, [text]),
    ...Object.entries(actions).map(button),
    iconButton("close", "Dismiss", () => withdraw(topic)),
  ]);
  shown.set(topic, notice);
  byId("notices").append(notice);
}

export const warn = (topic, text, actions) => notify(topic, text, { actions, isError: true });

export function withdraw(topic) {
  if (shown.get(topic)?.contains(document.activeElement)) restFocus();
  shown.get(topic)?.remove();
  shown.delete(topic);
}

export function announce(text) {
  byId("announcer").textContent = text;
}
