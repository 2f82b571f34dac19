// The samplers' controls. An empty box means the server's default, and is not sent.

import { element, iconButton } from "./dom.js";
import { preference, setPreference } from "./preferences.js";

// Field, label, and the slider's least, most and step. The box takes any number; the server judges it.
const GROUPS = {
  Sampling: [
    ["temperature", "Temperature", 0, 2, 0.05],
    ["top_k", "Top-k", 0, 200, 1],
    ["top_p", "Top-p", 0, 1, 0.01],
    ["min_p", "Min-p", 0, 1, 0.01],
    ["max_tokens", "Longest reply, in tokens"],
  ],
  Repetition: [
    ["dry_multiplier", "DRY strength", 0, 2, 0.05],
    ["dry_base", "DRY base", 1, 4, 0.05],
    ["dry_allowed_length", "DRY allowed length", 1, 20, 1],
    ["repeat_penalty", "Repeat penalty", 1, 2, 0.01],
    ["presence_penalty", "Presence penalty", -2, 2, 0.05],
    ["frequency_penalty", "Frequency penalty", -2, 2, 0.05],
    ["repeat_last_n", "Penalty range", 0, 2048, 1],
  ],
  More: [
    ["typical_p", "Typical-p", 0, 1, 0.01],
    ["top_n_sigma", "Top-n-sigma", 0, 4, 0.05],
    ["xtc_probability", "XTC probability", 0, 1, 0.01],
    ["xtc_threshold", "XTC threshold", 0, 0.5, 0.01],
    ["dynatemp_range", "Dynamic temperature", 0, 2, 0.05],
    ["seed", "Seed"],
  ],
};
const FIELDS = Object.values(GROUPS).flatMap((rows) => rows.map(([field]) => field));
const UNSET = { max_tokens: "no limit", seed: "random" }; // what -1 means, signed or not

const stored = (field) => preference(`sampler.${field}`);
const store = (field, text) => setPreference(`sampler.${field}`, text);

/** The request fields that the user has set. */
export function changedSamplers() {
  const changed = FIELDS.filter((field) => stored(field) && Number.isFinite(Number(stored(field))));
  return Object.fromEntries(changed.map((field) => [field, Number(stored(field))]));
}

export function resetSamplers() {
  for (const field of FIELDS) store(field, "");
}

function defaultText(field, value) {
  if (typeof value !== "number") return "default";
  return field in UNSET && value >>> 0 === 2 ** 32 - 1 ? UNSET[field] : String(Number(value.toFixed(4)));
}

function control([field, name, min, max, step = 1], defaults) {
  const placeholder = defaultText(field, defaults[field]);
  const box = element("input", { id: field, type: "number", step: step === 1 ? 1 : "any", placeholder });
  const slider = max && element("input", { type: "range", min, max, step, ariaLabel: `${name} slider` });
  const reset = iconButton("close", `Reset ${name}`, () => {
    box.value = "";
    box.oninput();
    box.focus();
  });
  const row = element("div", { className: "sampler" }, [
    element("label", { htmlFor: field }, [name]),
    reset,
    box,
    slider,
    element("small", { role: "alert" }, [`Not used: it must be a ${step === 1 ? "whole " : ""}number.`]),
  ]);
  const show = () => {
    row.classList.toggle("changed", stored(field) !== "");
    if (slider) slider.value = stored(field) || (defaults[field] ?? min);
  };
  box.oninput = () => {
    store(field, box.validity.valid ? box.value : "");
    show();
  };
  if (slider) {
    slider.oninput = () => {
      box.value = slider.value;
      box.oninput();
    };
  }
  box.value = stored(field);
  show();
  return row;
}

/** A group starts open if it is the first, or has something set. */
export function samplerControls(defaults) {
  return Object.entries(GROUPS).map(([title, rows], place) => {
    const open = place === 0 || rows.some(([field]) => stored(field));
    return element("details", { open }, [
      element("summary", {}, [title]),
      ...rows.map((row) => control(row, defaults)),
    ]);
  });
}
