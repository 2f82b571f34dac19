// Images of messages: from files to data URLs, and from those to thumbnails.

import { element, iconButton } from "./dom.js";

// Every turn sends all of a chat's images again, so a large one is shrunk once, to more than models see by default.
const LARGEST_KEPT_BYTES = 2 * 2 ** 20;
const MOST_PIXELS = 2048 * 2048;
const JPEG_QUALITY = 0.92;

function readAsUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

/** By its first bytes, since a file's name may lie. Undefined for a format that the server does not read. */
async function typeOf(file) {
  const start = new Uint8Array(await file.slice(0, 2).arrayBuffer()).join();
  return { "255,216": "image/jpeg", "137,80": "image/png" }[start];
}

async function redraw(bitmap) {
  const scale = Math.min(1, Math.sqrt(MOST_PIXELS / (bitmap.width * bitmap.height)));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.floor(side * scale)));
  const canvas = new OffscreenCanvas(width, height);
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  pen.fillRect(0, 0, width, height);
  pen.drawImage(bitmap, 0, 0, width, height);
  const exact = await canvas.convertToBlob({ type: "image/png" });
  return exact.size <= LARGEST_KEPT_BYTES ? exact : canvas.convertToBlob({ type: "image/jpeg", quality: JPEG_QUALITY });
}

/** A data URL of a JPEG or PNG. Rejects if the browser cannot read the file as an image. */
export async function readImage(file) {
  const bitmap = await createImageBitmap(file);
  try {
    const type = await typeOf(file);
    const isKept = type && file.size <= LARGEST_KEPT_BYTES && bitmap.width * bitmap.height <= 4 * MOST_PIXELS;
    return await readAsUrl(isKept ? new Blob([file], { type }) : await redraw(bitmap));
  } finally {
    bitmap.close();
  }
}

/** Items for a list. With `remove`, each has a button that calls it with its place. */
export function thumbnails(images, remove) {
  return images.map((src, place) =>
    element("li", {}, [
      element("img", { src, alt: `Image ${place + 1}` }),
      remove && iconButton("close", `Remove image ${place + 1}`, () => remove(place)),
    ]),
  );
}
