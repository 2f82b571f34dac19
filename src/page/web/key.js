// The server's API key, and the dialog that asks for it.

import { byId } from "./dom.js";
import { preference, setPreference } from "./preferences.js";

let key = preference("key");
let question = null;

/** A header holds bytes, so a key beyond ASCII goes as UTF-8. */
export function keyHeaders() {
  const bytes = Array.from(new TextEncoder().encode(key), (byte) => String.fromCharCode(byte));
  return key ? { Authorization: `Bearer ${bytes.join("")}` } : {};
}

export const hasKey = () => key !== "";

export function forgetKey() {
  key = "";
  setPreference("key", "");
}

/** Call after a 401. Resolves to whether a key was given. */
export function askForKey() {
  question ??= new Promise((resolve) => {
    const dialog = byId("key-dialog");
    byId("key-refused").hidden = !hasKey();
    byId("key-cancel").onclick = () => dialog.close();
    forgetKey();
    dialog.returnValue = "";
    dialog.onclose = () => {
      if (dialog.returnValue) key = byId("key").value.trim();
      if (byId("key-remember").checked) setPreference("key", key);
      byId("key").value = "";
      question = null;
      resolve(hasKey());
    };
    dialog.showModal();
  });
  return question;
}
