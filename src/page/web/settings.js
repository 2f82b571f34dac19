// The settings sheet: the chat's system prompt, the samplers, the theme and the key.

import { byId } from "./dom.js";
import { forgetKey, hasKey } from "./key.js";
import { properties } from "./models.js";
import { preference, setPreference } from "./preferences.js";
import { resetSamplers, samplerControls } from "./samplers.js";

const sheet = byId("settings");

function showTheme() {
  document.documentElement.dataset.theme = byId("theme").value = preference("theme");
}

function showSamplers() {
  byId("samplers").replaceChildren(...samplerControls(properties.defaults));
}

export function openSettings(chat) {
  byId("title").value = chat.title;
  byId("title").oninput = () => chat.change({ title: byId("title").value.trim() });
  byId("system").value = chat.system;
  byId("system").oninput = () => {
    setPreference("system", byId("system").value);
    chat.change({ system: byId("system").value });
  };
  byId("forget-key").hidden = !hasKey();
  showSamplers();
  sheet.showModal();
}

byId("close-settings").onclick = () => sheet.close();
sheet.onpointerdown = ({ target }) => {
  if (target === sheet) sheet.close(); // the backdrop
};
byId("reset-samplers").onclick = () => {
  resetSamplers();
  showSamplers();
};
byId("forget-key").onclick = () => {
  forgetKey();
  sheet.close();
};
byId("theme").onchange = () => {
  setPreference("theme", byId("theme").value);
  showTheme();
};
addEventListener("storage", showTheme);
showTheme();
