// The sheet of experts: what each tier holds and serves, and a map of where every expert is.

import { byId, element } from "./dom.js";
import { chosenModel, modelEvents, properties } from "./models.js";
import { fetchExperts } from "./server.js";

const POLL_MS = 1000;
const LABELS = { gpu: "Video memory", ram: "RAM", file: "File" };
const MAP_PIXELS = 1536; // across, at least
const COLDEST = 0.3; // the opacity of an unused expert

const sheet = byId("experts");
const canvas = byId("expert-map");
let timer;
let before = []; // the tiers at the last look
let recent = []; // each one's uses between the last two looks that differed

function describeBytes(count) {
  const power = Math.min(Math.floor(Math.log2(count || 1) / 10), 4);
  return `${(count / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function share(uses, index) {
  const all = uses.reduce((sum, count) => sum + count, 0);
  return all ? `${((100 * uses[index]) / all).toFixed(1)} %` : "–";
}

function showTiers(tiers) {
  const uses = tiers.map((tier) => tier.uses);
  const added = before.length === tiers.length ? uses.map((count, i) => count - before[i].uses) : [];
  if (added.some((count) => count !== 0)) recent = added.every((count) => count >= 0) ? added : [];
  before = tiers;
  const rows = tiers.map(({ name, held_bytes, moved_bytes }, i) => {
    const moved = i ? describeBytes(moved_bytes) : "";
    const cells = [describeBytes(held_bytes), share(uses, i), share(recent, i), moved];
    const swatch = element("span", { className: `swatch ${name}` });
    return element("tr", {}, [
      element("th", { scope: "row" }, [swatch, LABELS[name]]),
      ...cells.map((text) => element("td", {}, [text])),
    ]);
  });
  byId("tiers").replaceChildren(...rows);
}

function drawMap({ tiers, layers }) {
  canvas.hidden = !layers.length;
  if (!layers.length) return;
  const colourOf = (name) => getComputedStyle(sheet.querySelector(`.swatch.${name}`)).backgroundColor;
  const colours = Object.fromEntries(tiers.map(({ name }) => [name[0], colourOf(name)]));
  const experts = layers[0].tiers.length;
  const width = Math.ceil(MAP_PIXELS / experts);
  const height = Math.min(2 * width, Math.ceil(MAP_PIXELS / 2 / Math.max(layers.length, 12)));
  const gap = Math.ceil(Math.min(width, height) / 12);
  Object.assign(canvas, { width: experts * width, height: layers.length * height });
  canvas.ariaLabel = `Where each of ${experts} experts in ${layers.length} layers is`;
  const pen = canvas.getContext("2d");
  layers.forEach((layer, y) => {
    for (let x = 0; x < experts; x++) {
      pen.fillStyle = colours[layer.tiers[x]];
      pen.globalAlpha = COLDEST + ((1 - COLDEST) * layer.heat[x]) / 9;
      pen.fillRect(x * width, y * height, width - gap, height - gap);
    }
  });
}

async function look() {
  let failure = "";
  try {
    const experts = await fetchExperts(chosenModel());
    showTiers(experts.tiers);
    drawMap(experts);
    if (!experts.tiers.length) failure = "The model is not loaded.";
  } catch (error) {
    failure = error.message;
  }
  Object.assign(byId("experts-failure"), { hidden: !failure, textContent: failure });
  clearTimeout(timer);
  if (sheet.open) timer = setTimeout(look, POLL_MS);
}

byId("open-experts").onclick = () => {
  sheet.showModal();
  look();
};
byId("close-experts").onclick = () => sheet.close();
sheet.onclose = () => clearTimeout(timer);
sheet.onpointerdown = ({ target }) => {
  if (target === sheet) sheet.close(); // the backdrop
};
modelEvents.addEventListener("change", () => {
  byId("open-experts").hidden = !properties.hasTiers;
});
