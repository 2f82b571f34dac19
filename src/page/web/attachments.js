// The images that wait in the message box: chosen, pasted or dropped.

import { byId, restFocus } from "./dom.js";
import { readImage, thumbnails } from "./images.js";
import { modelEvents, properties } from "./models.js";
import { announce, warn, withdraw } from "./notices.js";

const list = byId("attachments");
const chooser = byId("attach-file");
let shown = { chat: null, images: null };

export function showAttachments(chat) {
  if (chat === shown.chat && chat.draftImages === shown.images) return;
  shown = { chat, images: chat.draftImages };
  const remove = (place) => {
    restFocus();
    chat.setDraftImages(chat.draftImages.toSpliced(place, 1));
  };
  list.replaceChildren(...thumbnails(chat.draftImages, remove));
  list.hidden = !chat.draftImages.length;
}

async function attach(files) {
  const { chat } = shown;
  withdraw("image");
  if (properties.sees === false) return warn("image", "This model sees no images.");
  chat.setReadingImages(+1);
  for (const file of files) {
    try {
      const image = await readImage(file);
      chat.setDraftImages([...chat.draftImages, image]);
      announce(`${file.name} is attached`);
    } catch {
      warn("image", `${file.name} is not an image that this browser can read. JPEG and PNG always work.`);
    }
  }
  chat.setReadingImages(-1);
}

modelEvents.addEventListener("change", () => {
  byId("attach").hidden = properties.sees === false;
});
byId("attach").onclick = () => chooser.click();
chooser.onchange = () => {
  attach([...chooser.files]);
  chooser.value = "";
  restFocus();
};
byId("prompt").onpaste = (event) => {
  const { files, types } = event.clipboardData;
  const isDocument = types.includes("text/plain") && types.includes("text/html"); // which comes with a picture of it
  if (!files.length || isDocument) return;
  event.preventDefault();
  attach([...files]);
};
byId("main").ondragover = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
byId("main").ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  attach([...event.dataTransfer.files]);
};
