// Which models the server has, which one is chosen, and what is known of it.

import { byId, element } from "./dom.js";
import { notify, warn, withdraw } from "./notices.js";
import { preference, setPreference } from "./preferences.js";
import { fetchModelNames, fetchProperties } from "./server.js";

const LOADING_POLL_MS = 1000;
const picker = byId("model-picker");
const UNKNOWN = { defaults: {}, contextSize: 0, hasTiers: false, sees: undefined };

/** Sends "change" when `properties` has. */
export const modelEvents = new EventTarget();
export let properties = UNKNOWN;

/** The name to send with a request; undefined until the server has given one. */
export const chosenModel = () => picker.value || undefined;

/** A model that is not loaded yet may have no properties. */
async function readProperties() {
  const model = chosenModel();
  const found = await fetchProperties(model).catch(() => UNKNOWN);
  if (model !== chosenModel()) return;
  properties = found;
  modelEvents.dispatchEvent(new Event("change"));
}

function showNames(names) {
  const wanted = picker.value || preference("model");
  picker.replaceChildren(...names.map((name) => element("option", { value: name, selected: name === wanted }, [name])));
  picker.hidden = names.length < 2;
  byId("model-name").textContent = picker.hidden ? (names[0] ?? "") : "";
}

/** Asks the server anew, and keeps asking while it loads. */
export async function connect() {
  try {
    showNames(await fetchModelNames());
    withdraw("server");
    await readProperties();
  } catch (error) {
    if (error.status !== 503) return warn("server", error.message, { "Try again": connect });
    notify("server", "The model is loading.");
    setTimeout(connect, LOADING_POLL_MS);
  }
}

picker.onchange = () => {
  setPreference("model", picker.value);
  readProperties();
};
