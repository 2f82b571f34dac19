// The stored form of a chat, which is the same in the browser and in an exported file. See docs/page.md.

const VERSION = 1;
const VERSION_WITH_IMAGES = 2; // of a chat that has any, so that an older page leaves it alone
const FILE_FORMAT = "hearth-chats";

const isText = (value) => typeof value === "string";
const text = (value) => (isText(value) ? value : "");
const isImage = (value) => isText(value) && /^data:image\/(png|jpeg);base64,/.test(value);
const amount = (value) => (Number.isFinite(value) && value > 0 ? value : 0);

/** crypto.randomUUID is missing from pages that came over plain HTTP. */
export function newId() {
  return Array.from(crypto.getRandomValues(new Uint32Array(2)), (part) => part.toString(36)).join("");
}

/** A message with every field, each of the right type, but `images` only if there are any. */
export function makeMessage({ role, content, images, reasoning, model, finish, tokens, rate, context }) {
  return {
    role,
    content: text(content),
    ...(images?.length ? { images } : {}),
    reasoning: text(reasoning),
    model: text(model),
    finish: text(finish),
    tokens: amount(tokens),
    rate: amount(rate),
    context: amount(context),
  };
}

export function toRecord({ id, revision, title, system, updated, messages }) {
  const version = messages.some((message) => message.images) ? VERSION_WITH_IMAGES : VERSION;
  return { version, id, revision, title, system, updated, messages };
}

const hasGoodImages = ({ images = [] }) => Array.isArray(images) && images.every(isImage);
const isMessage = (message) =>
  ["user", "assistant"].includes(message?.role) &&
  isText(message.content) &&
  isText(message.reasoning ?? "") &&
  hasGoodImages(message);

/** A chat's fields, or null for a record that is damaged or of another version. */
export function fromRecord(record) {
  if (![VERSION, VERSION_WITH_IMAGES].includes(record?.version)) return null;
  if (!Array.isArray(record.messages) || !record.messages.every(isMessage)) return null;
  const { id, revision, title, system = "", updated, messages } = record;
  if (![id, title, system].every(isText) || !/^[\w-]{1,64}$/.test(id)) return null;
  return {
    id,
    revision: amount(revision),
    title,
    system,
    updated: amount(updated),
    messages: messages.map(makeMessage),
  };
}

export function toFile(records) {
  return JSON.stringify({ format: FILE_FORMAT, version: VERSION, chats: records }, null, 1);
}

/** The records of an exported file, not yet checked. Throws the reason if it is no such file. */
export function fromFile(contents) {
  const file = JSON.parse(contents);
  if (file?.format !== FILE_FORMAT || !Array.isArray(file.chats)) throw new Error("it is not a file of Hearth chats");
  if (file.version !== VERSION) throw new Error(`it has version ${file.version}, and this page reads ${VERSION}`);
  return file.chats;
}
