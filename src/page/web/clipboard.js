// Copy buttons.

import { element, icon } from "./dom.js";
import { announce, warn } from "./notices.js";

/** A page that came over plain HTTP from another machine has no navigator.clipboard. */
function copyBySelection(text) {
  const focused = document.activeElement;
  const holder = element("textarea", { value: text, readOnly: true, className: "unseen" });
  document.body.append(holder);
  holder.select();
  const isCopied = document.execCommand("copy");
  holder.remove();
  focused?.focus({ preventScroll: true });
  if (!isCopied) throw new Error("the browser refused");
}

export async function copy(text, button) {
  try {
    if (navigator.clipboard) await navigator.clipboard.writeText(text);
    else copyBySelection(text);
  } catch (error) {
    warn("copy", `Nothing was copied: ${error.message}`);
    return;
  }
  announce("Copied");
  button.replaceChildren(icon("done"));
  setTimeout(() => button.replaceChildren(icon("copy")), 1500);
}
